/* Draws shapes and shardings. */
#include "shard/draw.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "harness/check.h"

enum { MESH_AXES = 4, TEXT_BYTES = 2048, REPLICATES = -1, PENDING = -2 };

static int below(uint64_t *seed, int bound) { return (int)draw_below(seed, bound); }
static bool one_in(uint64_t *seed, int odds) { return below(seed, odds) == 0; }

tess_shape draw_shape(uint64_t *seed) {
  static const int64_t extents[] = {1, 1, 2, 2, 3, 4, 4, 5, 6, 6, 7, 8, 11, 12, 13, 16, 24, 37};
  static const int ndims[] = {0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 8};
  tess_shape shape = {.ndim = ndims[below(seed, sizeof ndims / sizeof *ndims)]};
  int64_t count = 1;
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t extent = extents[below(seed, sizeof extents / sizeof *extents)];
    shape.dims[axis] = count * extent <= 600 ? extent : 1;
    count *= shape.dims[axis];
    if (one_in(seed, 40)) shape.dims[axis] = 0;
  }
  return shape;
}

tess_dtype draw_dtype(uint64_t *seed) { return (tess_dtype)(TESS_BOOL + below(seed, TESS_F64)); }

typedef struct device_list {
  int count;
  int ranks[DRAW_MAX_RANKS];
} device_list;

static void shuffle(uint64_t *seed, int *items, int count) {
  for (int i = count - 1; i > 0; i--) {
    const int other = below(seed, i + 1), item = items[i];
    items[i] = items[other];
    items[other] = item;
  }
}

static device_list draw_devices(tess_context *ctx, uint64_t *seed) {
  device_list list = {.count = tess_rank_count(ctx)};
  CHECK(list.count >= 1 && list.count <= DRAW_MAX_RANKS, "cannot draw for %d ranks", list.count);
  for (int i = 0; i < list.count; i++) list.ranks[i] = i;
  if (one_in(seed, 2)) return list;
  shuffle(seed, list.ranks, list.count);
  if (one_in(seed, 2)) list.count = 1 + below(seed, list.count);
  return list;
}

/* A divisor of both numbers, more often than not above 1 if there is one. */
static int draw_divisor(uint64_t *seed, int of, int64_t also) {
  int divisor = 1;
  for (int candidate = 2, seen = 1; candidate <= of; candidate++) {
    if (of % candidate != 0 || also % candidate != 0) continue;
    seen += 2;
    if (below(seed, seen) < 2) divisor = candidate;
  }
  return divisor;
}

/* parts + 1 rising offsets from 0 to the extent, some of which may be equal. */
static void draw_cuts(uint64_t *seed, int64_t extent, int parts, int64_t *cuts) {
  cuts[0] = 0;
  for (int i = 1; i <= parts; i++) {
    const int64_t cut = i == parts ? extent : draw_below(seed, extent + 1);
    int at = i;
    for (; cuts[at - 1] > cut; at--) cuts[at] = cuts[at - 1];
    cuts[at] = cut;
  }
}

static tess_sharding *draw_even(tess_context *ctx, uint64_t *seed, tess_shape shape) {
  const device_list list = draw_devices(ctx, seed);
  tess_shape shard = shape;
  for (int axis = 0, left = list.count; axis < shape.ndim; axis++) {
    const int parts = shape.dims[axis] ? draw_divisor(seed, left, shape.dims[axis]) : 1;
    shard.dims[axis] /= parts;
    left /= parts;
  }
  return tess_sharding_even(
      ctx, shape, shard,
      TESS_OPTIONS(tess_sharding_options, .devices = list.ranks, .device_count = list.count));
}

/* `shuffled` deals the shards in a random order, and gives their origins. */
static tess_sharding *make_concrete(tess_context *ctx, uint64_t *shuffled, tess_shape shape,
                                    const device_list *list, const tess_shard *shards) {
  int order[DRAW_MAX_RANKS] = {0};
  for (int i = 0; i < list->count; i++) order[i] = i;
  if (shuffled) shuffle(shuffled, order, list->count);
  tess_shape shapes[DRAW_MAX_RANKS];
  int64_t origins[DRAW_MAX_RANKS * TESS_MAX_DIMS];
  for (int i = 0, next = 0; i < list->count; i++) {
    shapes[i] = shards[order[i]].shape;
    for (int axis = 0; axis < shape.ndim; axis++) origins[next++] = shards[order[i]].origin[axis];
  }
  return tess_sharding_concrete(
      ctx, shape, shapes, list->count,
      TESS_OPTIONS(tess_sharding_options, .devices = list->ranks, .device_count = list->count,
                   .origins = shuffled ? origins : NULL));
}

static tess_sharding *draw_grid(tess_context *ctx, uint64_t *seed, tess_shape shape) {
  const device_list list = draw_devices(ctx, seed);
  tess_shard shards[DRAW_MAX_RANKS] = {0};
  for (int i = 0; i < list.count; i++) shards[i].shape = shape;
  for (int axis = 0, stride = list.count; axis < shape.ndim; axis++) {
    const int parts = shape.dims[axis] ? draw_divisor(seed, stride, 0) : 1;
    int64_t cuts[DRAW_MAX_RANKS + 1] = {0};
    draw_cuts(seed, shape.dims[axis], parts, cuts);
    stride /= parts;
    for (int i = 0; i < list.count; i++) {
      const int part = i / stride % parts;
      shards[i].origin[axis] = cuts[part];
      shards[i].shape.dims[axis] = cuts[part + 1] - cuts[part];
    }
  }
  return make_concrete(ctx, one_in(seed, 3) ? seed : NULL, shape, &list, shards);
}

/* Each new shard copies an earlier one, or is cut off one that has no copy. */
static tess_sharding *draw_irregular(tess_context *ctx, uint64_t *seed, tess_shape shape) {
  const device_list list = draw_devices(ctx, seed);
  tess_shard shards[DRAW_MAX_RANKS] = {{.shape = shape}};
  const int distinct = shape.ndim == 0 ? 1 : list.count - below(seed, (list.count + 1) / 2);
  for (int i = 1; i < list.count; i++) {
    tess_shard *old = &shards[below(seed, i)];
    shards[i] = *old;
    if (i >= distinct) continue;
    const int axis = below(seed, shape.ndim);
    old->shape.dims[axis] = draw_below(seed, old->shape.dims[axis] + 1);
    shards[i].origin[axis] += old->shape.dims[axis];
    shards[i].shape.dims[axis] -= old->shape.dims[axis];
  }
  return make_concrete(ctx, seed, shape, &list, shards);
}

/* A mesh whose axes are called a, b, c and d, and what each does in a spec. */
typedef struct named_draft {
  device_list list;
  int axis_count;
  int sizes[MESH_AXES];
  int roles[MESH_AXES]; /* an array axis, REPLICATES or PENDING */
  int order[MESH_AXES]; /* in which they split */
  tess_reduction reduction;
} named_draft;

static int draw_role(uint64_t *seed, tess_shape shape, unsigned kinds) {
  if ((kinds & DRAW_PARTIAL) && one_in(seed, 4)) return PENDING;
  return shape.ndim == 0 || one_in(seed, 3) ? REPLICATES : below(seed, shape.ndim);
}

static named_draft draw_draft(tess_context *ctx, uint64_t *seed, tess_shape shape, unsigned kinds) {
  named_draft draft = {.list = draw_devices(ctx, seed)};
  draft.axis_count = 1 + below(seed, MESH_AXES);
  for (int axis = 0, left = draft.list.count; axis < draft.axis_count; axis++) {
    draft.sizes[axis] = axis == draft.axis_count - 1 ? left : draw_divisor(seed, left, 0);
    left /= draft.sizes[axis];
    draft.roles[axis] = draw_role(seed, shape, kinds);
    draft.order[axis] = axis;
  }
  shuffle(seed, draft.order, draft.axis_count);
  draft.reduction = one_in(seed, 3) ? (tess_reduction)below(seed, 3) : TESS_SUM;
  return draft;
}

__attribute__((format(printf, 2, 3))) static void append(char *text, const char *format, ...) {
  const size_t length = strlen(text);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text + length, TEXT_BYTES - length, format, arguments);
  va_end(arguments);
}

static void write_entry(char *spec, uint64_t *seed, const named_draft *draft, int axis,
                        int64_t extent) {
  int parts = 1, count = 0;
  for (int i = 0; i < draft->axis_count; i++) {
    if (draft->roles[draft->order[i]] != axis) continue;
    append(spec, "%s%c", count++ ? "*" : "", 'a' + draft->order[i]);
    parts *= draft->sizes[draft->order[i]];
  }
  if (count == 0) append(spec, "_");
  if (count == 0 || !one_in(seed, 5)) return;
  int64_t cuts[DRAW_MAX_RANKS + 1] = {0};
  draw_cuts(seed, extent, parts, cuts);
  for (int i = 0; i < parts; i++) append(spec, "%c%" PRId64, i ? ',' : '[', cuts[i + 1] - cuts[i]);
  append(spec, "]");
}

static drawn_sharding make_named(tess_context *ctx, uint64_t *seed, tess_shape shape,
                                 const named_draft *draft) {
  static const char *const reductions[] = {"sum", "max", "min"};
  char axes[TEXT_BYTES] = "", pending[TEXT_BYTES] = "", spec[TEXT_BYTES] = "";
  drawn_sharding drawn = {.terms = 1};
  for (int axis = 0, stride = draft->list.count; axis < draft->axis_count; axis++) {
    const int size = draft->sizes[axis];
    append(axes, "%s%c=%d", axis ? "," : "", 'a' + axis, size);
    stride /= size;
    if (draft->roles[axis] != PENDING) continue;
    append(pending, "%c,", 'a' + axis);
    drawn.terms *= size;
    drawn.reduction = draft->reduction;
    for (int i = 0; i < draft->list.count; i++) {
      int *term = &drawn.term[draft->list.ranks[i]];
      *term = *term * size + i / stride % size;
    }
  }
  for (int axis = 0; axis < shape.ndim; axis++) {
    if (axis > 0) append(spec, ",");
    write_entry(spec, seed, draft, axis, shape.dims[axis]);
  }
  if (*pending) append(spec, " partial(%s%s)", pending, reductions[draft->reduction]);
  tess_mesh *mesh = tess_mesh_create_on(ctx, axes, draft->list.ranks, draft->list.count);
  drawn.sharding = tess_sharding_named(mesh, spec);
  assert_made(drawn.sharding);
  return drawn;
}

drawn_sharding draw_sharding(tess_context *ctx, uint64_t *seed, tess_shape shape, unsigned kinds) {
  static const unsigned odds[] = {DRAW_SINGLE, DRAW_EVEN,  DRAW_CONCRETE, DRAW_IRREGULAR,
                                  DRAW_NAMED,  DRAW_NAMED, DRAW_NAMED};
  CHECK(kinds & DRAW_PLAIN, "no kind of sharding to draw");
  unsigned kind = 0;
  while (!(kind & kinds)) kind = odds[below(seed, sizeof odds / sizeof *odds)];
  if (kind == DRAW_NAMED) {
    const named_draft draft = draw_draft(ctx, seed, shape, kinds);
    return make_named(ctx, seed, shape, &draft);
  }
  drawn_sharding drawn = {.terms = 1};
  switch (kind) {
    case DRAW_EVEN: drawn.sharding = draw_even(ctx, seed, shape); break;
    case DRAW_CONCRETE: drawn.sharding = draw_grid(ctx, seed, shape); break;
    case DRAW_IRREGULAR: drawn.sharding = draw_irregular(ctx, seed, shape); break;
    default: drawn.sharding = tess_sharding_single(ctx, below(seed, tess_rank_count(ctx)));
  }
  assert_made(drawn.sharding);
  return drawn;
}

drawn_sharding draw_on_mesh(tess_context *ctx, uint64_t *seed, uint64_t mesh_seed, tess_shape shape,
                            unsigned kinds) {
  named_draft draft = draw_draft(ctx, &mesh_seed, TESS_SCALAR, kinds);
  for (int axis = 0; axis < draft.axis_count; axis++) {
    draft.roles[axis] = draw_role(seed, shape, kinds);
  }
  shuffle(seed, draft.order, draft.axis_count);
  if (one_in(seed, 4)) draft.reduction = (tess_reduction)below(seed, 3);
  return make_named(ctx, seed, shape, &draft);
}

drawn_move draw_move(tess_context *ctx, uint64_t *seed, unsigned kinds) {
  drawn_move move = {.shape = draw_shape(seed)};
  if (!(kinds & DRAW_NAMED) || one_in(seed, 2)) {
    move.source = draw_sharding(ctx, seed, move.shape, kinds);
    move.target = draw_sharding(ctx, seed, move.shape, kinds);
    return move;
  }
  named_draft draft = draw_draft(ctx, seed, move.shape, kinds);
  move.source = make_named(ctx, seed, move.shape, &draft);
  for (int axis = 0; axis < draft.axis_count; axis++) {
    if (!one_in(seed, 4)) draft.roles[axis] = draw_role(seed, move.shape, kinds);
  }
  if (one_in(seed, 8)) shuffle(seed, draft.order, draft.axis_count);
  if (one_in(seed, 8)) draft.reduction = (tess_reduction)below(seed, 3);
  move.target = make_named(ctx, seed, move.shape, &draft);
  return move;
}
