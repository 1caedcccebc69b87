/* Between serial arrays and sharded ones. */
#include "ops/spread.h"

#include <inttypes.h>
#include <string.h>

static void *encoded(const serial *x) {
  const int64_t size = tess_dtype_size(x->dtype);
  char *bytes = trial_memory((size_t)(x->count * size));
  for (int64_t i = 0; i < x->count; i++) encode(x->dtype, bytes + i * size, x->values[i]);
  return bytes;
}

tess_array *spread(const serial *x, const tess_sharding *sharding) {
  tess_array *array = tess_from_host(ctx, x->dtype, x->shape, encoded(x), sharding);
  EXPECT(array, "%s", tess_last_error());
  return array;
}

/* The term that this rank holds of each element. One rank's, drawn for each, completes the rest. */
static serial own_terms(const serial *x, const drawn_sharding *drawn) {
  serial terms = serial_zeros(x->dtype, x->shape);
  const exact least = least_of(x->dtype), most = greatest_of(x->dtype);
  for (int64_t i = 0; i < x->count; i++) {
    const int completing = below(drawn->terms);
    exact rest = x->values[i], mine = 0;
    for (int term = 0; term < drawn->terms; term++) {
      if (term == completing) continue;
      const int gap = below(3);
      exact value = x->values[i] + (drawn->reduction == TESS_MAX ? -gap : gap);
      if (drawn->reduction == TESS_SUM) value = least < 0 ? gap - 1 : 0;
      if (drawn->reduction == TESS_SUM) rest -= value;
      if (term == drawn->term[rank]) mine = isnan(value) ? gap : fminl(fmaxl(value, least), most);
    }
    terms.values[i] = completing == drawn->term[rank] ? rest : mine;
  }
  return terms;
}

/* This rank's tile with its axes in a drawn order, with gaps, and some of them backwards. */
static tess_array *from_scattered_tile(const serial *x, const tess_sharding *sharding, bool wrap) {
  tess_shard shard;
  assert_ok(tess_sharding_shard(sharding, x->shape, rank, &shard));
  const tess_axes order = draw_order(x->shape.ndim);
  int64_t strides[TESS_MAX_DIMS] = {0}, span = 1, first = 0;
  for (int i = 0; i < order.count; i++) {
    const int axis = order.axes[i];
    const int64_t extent = shard.shape.dims[axis];
    strides[axis] = one_in(4) ? -span : span;
    if (strides[axis] < 0 && extent > 0) first += span * (extent - 1);
    span *= (extent > 0 ? extent : 1) + one_in(3);
  }
  const int64_t size = tess_dtype_size(x->dtype);
  char *data = (char *)trial_memory((size_t)(span * size)) + first * size;
  for (int64_t i = 0; shard.held && i < tess_shape_count(shard.shape); i++) {
    position where = position_of(shard.shape, i);
    int64_t offset = 0;
    for (int axis = 0; axis < x->shape.ndim; axis++) {
      offset += where.at[axis] * strides[axis];
      where.at[axis] += shard.origin[axis];
    }
    encode(x->dtype, data + offset * size, *element(x, where));
  }
  return tess_from_tile(ctx, x->dtype, x->shape, data, sharding,
                        TESS_OPTIONS(tess_tile_options, .strides = strides, .wrap = wrap));
}

static tess_array *in_drawn_sharding(const serial *x, uint64_t mesh_seed) {
  drawn_sharding drawn = one_in(2) ? draw_on_mesh(ctx, &trial_seed, mesh_seed, x->shape, DRAW_ANY)
                                   : draw_sharding(ctx, &trial_seed, x->shape, DRAW_ANY);
  if (one_in(8)) {
    drawn.sharding = tess_sharding_in_memory(
        drawn.sharding, ONE_OF(tess_memory_kind, TESS_MEMORY_DEVICE, TESS_MEMORY_PINNED_HOST,
                               TESS_MEMORY_UNPINNED_HOST));
  }
  const bool wrap = one_in(6);
  tell(" in %s%s", tess_sharding_text(drawn.sharding), wrap ? ", wrapped" : "");
  if (drawn.terms == 1 && !wrap) return spread(x, drawn.sharding);
  const serial terms = own_terms(x, &drawn);
  return from_scattered_tile(&terms, drawn.sharding, wrap);
}

/* A view of an array whose axes lie in another order. */
static tess_array *as_permuted(const serial *x, uint64_t mesh_seed) {
  const tess_axes order = draw_order(x->shape.ndim);
  tess_shape shape = x->shape;
  for (int i = 0; i < order.count; i++) shape.dims[order.axes[i]] = x->shape.dims[i];
  const serial base = serial_zeros(x->dtype, shape);
  for (int64_t flat = 0; flat < x->count; flat++) {
    const position where = position_of(x->shape, flat);
    position there = where;
    for (int i = 0; i < order.count; i++) there.at[order.axes[i]] = where.at[i];
    *element(&base, there) = x->values[flat];
  }
  tell(" permuted from %s", shape_text(shape));
  return tess_permute(in_drawn_sharding(&base, mesh_seed), order);
}

/* Every other element along one axis of a longer array. */
static tess_array *as_sliced(const serial *x, uint64_t mesh_seed) {
  const int axis = below(x->shape.ndim);
  tess_shape shape = x->shape;
  shape.dims[axis] = 2 * shape.dims[axis] + 1;
  const serial base = serial_drawn(x->dtype, shape, 0, 4);
  for (int64_t flat = 0; flat < x->count; flat++) {
    position there = position_of(x->shape, flat);
    there.at[axis] = 2 * there.at[axis] + 1;
    *element(&base, there) = x->values[flat];
  }
  tell(" sliced from %s", shape_text(shape));
  return tess_slice(in_drawn_sharding(&base, mesh_seed), axis, 1, INT64_MAX, 2);
}

tess_array *spread_at_random(const serial *x, uint64_t mesh_seed) {
  tell("\n  %s %s", tess_dtype_name(x->dtype), shape_text(x->shape));
  const int form = x->shape.ndim > 0 ? below(8) : -1;
  tess_array *array = form == 0   ? as_permuted(x, mesh_seed)
                      : form == 1 ? as_sliced(x, mesh_seed)
                                  : in_drawn_sharding(x, mesh_seed);
  EXPECT(array, "%s", tess_last_error());
  return array;
}

/* Of all that this rank has gathered. A rank reads its own tile rather than a replica of it, so
 * replicas that differ make the ranks' digests differ. */
static uint64_t digest;

serial gathered(tess_array *array) {
  EXPECT(array, "%s", tess_last_error());
  serial x = serial_zeros(tess_array_dtype(array), tess_array_shape(array));
  const int64_t size = tess_dtype_size(x.dtype);
  unsigned char *bytes = trial_memory((size_t)(x.count * size));
  EXPECT(tess_to_host(array, bytes, (size_t)(x.count * size)) == TESS_OK, "%s", tess_last_error());
  for (int64_t i = 0; i < x.count; i++) x.values[i] = decode(x.dtype, bytes + i * size);
  for (int64_t i = 0; i < x.count * size; i++) digest = draw_bits(&digest) + bytes[i];
  return x;
}

void expect_identical_replicas(void) {
  const int64_t mine = (int64_t)(digest >> 1);
  EXPECT(most_over_ranks(mine) == mine, "the ranks hold different bits");
}

void expect_values(tess_array *array, const serial *expected, double roundings) {
  EXPECT(array, "%s", tess_last_error());
  tell("\n  gives %s", tess_sharding_text(tess_array_sharding(array)));
  const serial actual = gathered(array);
  EXPECT(actual.dtype == expected->dtype && tess_shape_equal(actual.shape, expected->shape),
         "%s %s, and not %s %s", tess_dtype_name(actual.dtype), shape_text(actual.shape),
         tess_dtype_name(expected->dtype), shape_text(expected->shape));
  const double tolerance =
      tess_dtype_is_float(actual.dtype) ? roundings * (double)epsilon_of(actual.dtype) : 0;
  for (int64_t i = 0; i < actual.count; i++) {
    const exact found = actual.values[i], wanted = rounded(actual.dtype, expected->values[i]);
    EXPECT(tess_dtype_is_float(actual.dtype) ? is_close((double)found, (double)wanted, tolerance)
                                             : found == wanted,
           "element %" PRId64 " is %.17Lg, and not %.17Lg", i, found, wanted);
  }
}

void expect_tiles(tess_array *array, const tess_sharding *sharding) {
  EXPECT(array && sharding, "%s", tess_last_error());
  const tess_sharding *own = tess_array_sharding(array);
  for (int holder = 0; holder < ranks; holder++) {
    tess_shard found, wanted;
    assert_ok(tess_sharding_shard(own, tess_array_shape(array), holder, &found));
    assert_ok(tess_sharding_shard(sharding, tess_array_shape(array), holder, &wanted));
    EXPECT(found.held == wanted.held && tess_shape_equal(found.shape, wanted.shape) &&
               (tess_shape_count(found.shape) == 0 ||
                !memcmp(found.origin, wanted.origin, found.shape.ndim * sizeof *found.origin)),
           "%s is not tiled as %s", tess_sharding_text(own), tess_sharding_text(sharding));
  }
}

bool is_pending(const tess_array *array) {
  assert_made(array);
  return strstr(tess_sharding_text(tess_array_sharding(array)), "partial") != NULL;
}

int64_t bytes_moved(void) {
  static int64_t before;
  const int64_t total = total_over_ranks(counters_now().received_bytes - before);
  before = counters_now().received_bytes;
  return total;
}
