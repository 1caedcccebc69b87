/* The rows of operations that only put elements in other places. */
#include <string.h>

#include "ops/table.h"

static void draw_permute(call *c) {
  const int ndim = (c->operands[0].shape = draw_small_shape(0, 5)).ndim;
  c->with.axes = draw_order(ndim);
  for (int i = 0; i < ndim; i++) c->with.axes.axes[i] -= ndim * below(2);
}

static tess_array *run_permute(const call *c, tess_array *const *x) {
  return tess_permute(x[0], c->with.axes);
}

static serial permuted(const call *c) {
  const serial *x = &c->operands[0];
  const int *order = c->with.axes.axes, ndim = x->shape.ndim;
  tess_shape shape = x->shape;
  for (int i = 0; i < ndim; i++) shape.dims[i] = x->shape.dims[axis_in(order[i], ndim)];
  const serial y = serial_zeros(x->dtype, shape);
  for (int64_t flat = 0; flat < y.count; flat++) {
    const position where = position_of(shape, flat);
    position source = where;
    for (int i = 0; i < ndim; i++) source.at[axis_in(order[i], ndim)] = where.at[i];
    y.values[flat] = *element(x, source);
  }
  return y;
}

static const budget permute_budgets[] = {{{"47x35x3 x,y"}, "_,y,x", .with.axes = {3, {2, 1, 0}}},
                                         {{NULL}}};

static void draw_broadcast(call *c) {
  c->with.shape = draw_small_shape(0, 4);
  tess_shape *part = &c->operands[0].shape;
  *part = spliced(c->with.shape, 0, below(c->with.shape.ndim / 2 + 2) % (c->with.shape.ndim + 1),
                  TESS_SCALAR);
  for (int axis = 0; axis < part->ndim; axis++) {
    if (one_in(3)) part->dims[axis] = 1;
  }
}

static tess_array *run_broadcast(const call *c, tess_array *const *x) {
  return tess_broadcast_to(x[0], c->with.shape);
}

static serial broadcast(const call *c) {
  const serial y = serial_zeros(c->dtype, c->with.shape);
  for (int64_t flat = 0; flat < y.count; flat++) {
    y.values[flat] = broadcast_element(&c->operands[0], y.shape.ndim, position_of(y.shape, flat));
  }
  return y;
}

static const budget broadcast_budgets[] = {
    {{"47x1x35 x,_,y"}, "_,x,_,y", .with.shape = {4, {3, 47, 5, 35}}}, {{NULL}}};

/* The prime factors, in order or not, are grouped afresh, with extents of 1 among them. */
static void draw_reshape(call *c) {
  const tess_shape old = c->operands[0].shape = draw_small_shape(0, 4);
  const bool in_order = !one_in(4);
  tess_shape shape = {.ndim = tess_shape_count(old) == 1 ? below(3) : 1 + below(4)};
  for (int axis = 0; axis < shape.ndim; axis++) shape.dims[axis] = 1;
  for (int axis = 0, to = 0; axis < old.ndim && shape.ndim > 0; axis++) {
    for (int64_t left = old.dims[axis], factor = 2; left > 1; factor++) {
      for (; left % factor == 0; left /= factor) {
        to = in_order ? to + below(2) * (to + 1 < shape.ndim) : below(shape.ndim);
        shape.dims[to] *= factor;
      }
    }
    if (old.dims[axis] == 0) shape.dims[below(shape.ndim)] = 0;
  }
  if (shape.ndim > 0 && tess_shape_count(old) > 0 && one_in(3)) shape.dims[below(shape.ndim)] = -1;
  c->with.shape = shape;
}

static tess_array *run_reshape(const call *c, tess_array *const *x) {
  return tess_reshape(x[0], c->with.shape);
}

static serial reshaped(const call *c) {
  const serial *x = &c->operands[0];
  tess_shape shape = c->with.shape;
  int64_t product = 1;
  for (int axis = 0; axis < shape.ndim; axis++) product *= shape.dims[axis];
  for (int axis = 0; axis < shape.ndim && product < 0; axis++) {
    if (shape.dims[axis] == -1) shape.dims[axis] = x->count / -product;
  }
  const serial y = serial_zeros(x->dtype, shape);
  memcpy(y.values, x->values, (size_t)y.count * sizeof(exact));
  return y;
}

static const budget reshape_budgets[] = {
    {{"12x5x35 x,_,y"}, "x,y", .with.shape = {2, {60, 35}}},
    {{"7x5x35 x,_,y"}, .with.shape = {2, {35, 35}}},
    {{"60x35 x,y"}, "x,_,_,y", .with.shape = {4, {12, 5, 1, 35}}},
    {{"48x36 _,x"}, .with.shape = {1, {-1}}, .elements = 48 * 36},
    {{"47x35 x,_"}, .with.shape = {2, {35, 47}}, .elements = 47 * 35},
    {{NULL}}};

static void draw_slice(call *c) {
  const tess_shape shape = c->operands[0].shape = draw_small_shape(1, 3);
  c->with.axis = draw_axis(shape.ndim);
  const int64_t reach = shape.dims[axis_in(c->with.axis, shape.ndim)] + 1;
  c->with.step = ONE_OF(int64_t, 1, 1, 1, 2, 2, 3, -1, -1, -2, -3, INT64_MAX, INT64_MIN);
  const bool rises = c->with.step > 0;
  c->with.start = one_in(2) ? below(2 * reach + 1) - reach : rises ? INT64_MIN : INT64_MAX;
  c->with.stop = one_in(2) ? below(2 * reach + 1) - reach : rises ? INT64_MAX : INT64_MIN;
}

static tess_array *run_slice(const call *c, tess_array *const *x) {
  return tess_slice(x[0], c->with.axis, c->with.start, c->with.stop, c->with.step);
}

/* NumPy's take, in which an index out of range gives NaN or 0. */
static serial picked(const serial *x, const serial *indices, int axis) {
  const int width = indices->shape.ndim;
  const int64_t extent = x->shape.dims[axis];
  const serial y = serial_zeros(x->dtype, spliced(x->shape, axis, 1, indices->shape));
  for (int64_t flat = 0; flat < y.count; flat++) {
    const position where = position_of(y.shape, flat);
    position source = where, among = {{0}};
    for (int i = 0; i < width; i++) among.at[i] = where.at[axis + i];
    for (int i = axis + 1; i < x->shape.ndim; i++) source.at[i] = where.at[i + width - 1];
    const int64_t index = (int64_t)*element(indices, among);
    source.at[axis] = index < 0 ? index + extent : index;
    y.values[flat] = index >= -extent && index < extent ? *element(x, source) : NAN;
    if (x->dtype == TESS_BOOL && isnan(y.values[flat])) y.values[flat] = 0;
  }
  return y;
}

static serial sliced(const call *c) {
  const serial *x = &c->operands[0];
  const int axis = axis_in(c->with.axis, x->shape.ndim), falls = c->with.step < 0;
  const exact extent = x->shape.dims[axis];
  exact ends[] = {c->with.start, c->with.stop};
  for (int i = 0; i < 2; i++) {
    ends[i] = fminl(fmaxl(ends[i] < 0 ? ends[i] + extent : ends[i], -falls), extent - falls);
  }
  const int64_t count = (int64_t)fmaxl(0, ceill((ends[1] - ends[0]) / c->with.step));
  const serial indices = serial_zeros(TESS_I64, TESS_SHAPE(count));
  for (int64_t i = 0; i < count; i++) indices.values[i] = ends[0] + (exact)i * c->with.step;
  return picked(x, &indices, axis);
}

static const budget slice_budgets[] = {
    {{"47x35 x*y,_"}, "x*y,_", .with = {.axis = 1, .start = 30, .stop = 2, .step = -3}},
    {{"47x35 x,y"}, .with = {.axis = 0, .start = 5, .stop = 40, .step = 2}},
    {{"47x35 x,y"}, .with = {.axis = 0, .start = 40, .stop = 20, .step = -1}, .elements = 20 * 35},
    {{NULL}}};

static void draw_concatenate(call *c) {
  tess_shape shape = draw_small_shape(1, 3);
  c->with.axis = draw_axis(shape.ndim);
  for (int i = 0; i < MOST_OPERANDS; i++) {
    c->operands[i].shape = shape;
    shape.dims[axis_in(c->with.axis, shape.ndim)] = below(4);
  }
}

static tess_array *run_concatenate(const call *c, tess_array *const *x) {
  return tess_concatenate(x, MOST_OPERANDS, c->with.axis);
}

static serial concatenated(const call *c) {
  tess_shape shape = c->operands[0].shape;
  const int axis = axis_in(c->with.axis, shape.ndim);
  for (int i = 1; i < MOST_OPERANDS; i++) shape.dims[axis] += c->operands[i].shape.dims[axis];
  const serial y = serial_zeros(c->dtype, shape);
  for (int64_t flat = 0; flat < y.count; flat++) {
    position where = position_of(shape, flat);
    const serial *x = c->operands;
    for (; where.at[axis] >= x->shape.dims[axis]; x++) where.at[axis] -= x->shape.dims[axis];
    y.values[flat] = *element(x, where);
  }
  return y;
}

static const budget concatenate_budgets[] = {
    {{"47x35 x*y,_", "47x3 x*y,_", "47x9 x*y,_"}, "x*y,_", .with.axis = 1},
    {{"47x35 x,y", "9x35 x,y", "3x35 x,y"}, "x,y", .with.axis = 0, .elements = 40 * 35},
    {{NULL}}};

static void draw_take(call *c) {
  const tess_shape shape = c->operands[0].shape = draw_small_shape(1, 3);
  c->operands[1].shape = draw_small_shape(0, 2);
  c->with.axis = draw_axis(shape.ndim);
  c->least_index = -(int)shape.dims[axis_in(c->with.axis, shape.ndim)];
  c->most_index = -c->least_index - 1;
}

static tess_array *run_take(const call *c, tess_array *const *x) {
  return tess_take(x[0], x[1], c->with.axis);
}

static serial taken(const call *c) {
  return picked(&c->operands[0], &c->operands[1], axis_in(c->with.axis, c->operands[0].shape.ndim));
}

static const budget take_budgets[] = {
    {{"47x35 _,x*y", "6x2 _"}, "_,_,x*y", .with.axis = 0},
    {{"95x35 x,y", "6 _"}, "_,y", {"6x35 _,y partial(x) > _,y"}, .with.axis = 0},
    {{"7x35 _,y", "95 x"}, "x,y", {0}, {"7x35 _,y partial(x) > _,y"}, .with.axis = 0},
    {{NULL}}};

static void draw_any_shape(call *c) { c->operands[0].shape = draw_small_shape(0, 3); }

static tess_array *run_reshard(const call *c, tess_array *const *x) {
  const tess_shape shape = c->operands[0].shape;
  if (c->with.formula) return tess_constrain(x[0], c->with.formula);
  const tess_sharding *target = draw_sharding(ctx, &trial_seed, shape, DRAW_ANY).sharding;
  return one_in(2) ? tess_reshard(x[0], target) : tess_reshard_begin(x[0], target);
}

static serial unchanged(const call *c) {
  call same = *c;
  same.with.shape = c->operands[0].shape;
  return reshaped(&same);
}

static const budget reshard_budgets[] = {
    {{"47x35 x,y"}, "y,x", {"47x35 x,y > y,x"}, {"47x35 y,x > x,y"}, .with.formula = "y,x"},
    {{NULL}}};

static const family permute = {"v", draw_permute, run_permute, permuted, permute_budgets, 39},
                    broadcast_to = {"v",       draw_broadcast,    run_broadcast,
                                    broadcast, broadcast_budgets, 52},
                    reshape = {"v", draw_reshape, run_reshape, reshaped, reshape_budgets, 130},
                    slice = {"v", draw_slice, run_slice, sliced, slice_budgets, 104},
                    concatenate = {"vvv",        draw_concatenate,    run_concatenate,
                                   concatenated, concatenate_budgets, 65},
                    take = {"vi", draw_take, run_take, taken, take_budgets, 91},
                    reshard = {"v", draw_any_shape, run_reshard, unchanged, reshard_budgets, 39};

const operation rearrangements[] = {
    {"tess_permute", &permute, ANY_DTYPE, .traits = IS_VIEW},
    {"tess_broadcast_to", &broadcast_to, ANY_DTYPE, .traits = IS_VIEW},
    {"tess_reshape", &reshape, ANY_DTYPE, .traits = IS_VIEW},
    {"tess_slice", &slice, ANY_DTYPE, .traits = IS_VIEW},
    {"tess_concatenate", &concatenate, ANY_DTYPE},
    {"tess_take", &take, ANY_DTYPE},
    {"tess_reshard", &reshard, ANY_DTYPE},
    {0}};
