/* Halos, against a serial copy of what lies around each tile. */
#include <inttypes.h>

#include "ops/directed.h"

static tess_halo_options draw_widths(tess_shape shape, tess_dtype dtype) {
  tess_halo_options options = {.size = sizeof options, .fill = dtype == TESS_BOOL ? 1 : 9};
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int widest = shape.ndim < 3 && one_in(3) ? 2 * (int)shape.dims[axis] + 2 : 2;
    options.before[axis] = below(widest + 1);
    options.after[axis] = below(widest + 1);
    options.periodic[axis] = shape.dims[axis] > 0 && one_in(2);
    tell(" %" PRId64 "+%" PRId64 "%s", options.before[axis], options.after[axis],
         options.periodic[axis] ? " periodic" : "");
  }
  return options;
}

/* For each element of the result, the row-major index of the one that it copies, or -1 for fill. */
static serial sources_of(const tess_array *x, const tess_array *grown,
                         const tess_halo_options *options) {
  const serial indices = serial_iota(TESS_I64, tess_array_shape(x));
  const serial sources = serial_zeros(TESS_I64, tess_array_shape(grown));
  for (int64_t i = 0; i < sources.count; i++) sources.values[i] = NAN;
  for (int holder = 0; holder < ranks; holder++) {
    tess_shard inner, outer;
    assert_ok(tess_sharding_shard(tess_array_sharding(x), indices.shape, holder, &inner));
    assert_ok(tess_sharding_shard(tess_array_sharding(grown), sources.shape, holder, &outer));
    EXPECT(inner.held == outer.held, "rank %d's tile has moved", holder);
    if (!inner.held) continue;
    for (int axis = 0; axis < inner.shape.ndim; axis++) {
      inner.shape.dims[axis] += options->before[axis] + options->after[axis];
    }
    EXPECT(tess_shape_equal(inner.shape, outer.shape), "rank %d has %s, and not %s", holder,
           shape_text(outer.shape), shape_text(inner.shape));
    for (int64_t i = 0; i < tess_shape_count(outer.shape); i++) {
      position from = position_of(outer.shape, i), to = from;
      bool inside = true;
      for (int axis = 0; axis < outer.shape.ndim; axis++) {
        const int64_t extent = indices.shape.dims[axis];
        to.at[axis] += outer.origin[axis];
        from.at[axis] += inner.origin[axis] - options->before[axis];
        if (options->periodic[axis]) from.at[axis] = (from.at[axis] % extent + extent) % extent;
        inside &= from.at[axis] >= 0 && from.at[axis] < extent;
      }
      *element(&sources, to) = inside ? *element(&indices, from) : -1;
    }
  }
  return sources;
}

static void compare_halo(const serial *x, tess_array *array) {
  const tess_halo_options options = draw_widths(x->shape, x->dtype);
  tess_array *grown = tess_halo(x->dtype == TESS_F64 ? tracked(array) : array, &options);
  EXPECT(grown, "%s", tess_last_error());
  const serial sources = sources_of(array, grown, &options);
  const serial expected = serial_zeros(x->dtype, sources.shape);
  const serial weights = serial_drawn(TESS_F64, sources.shape, -2, 2);
  const serial gradient = serial_zeros(TESS_F64, x->shape);
  for (int64_t i = 0; i < expected.count; i++) {
    EXPECT(!isnan(sources.values[i]), "no tile holds element %" PRId64, i);
    const int64_t source = (int64_t)sources.values[i];
    expected.values[i] = source < 0 ? options.fill : x->values[source];
    if (source >= 0) gradient.values[source] += weights.values[i];
  }
  expect_values(grown, &expected, 0);
  if (x->dtype != TESS_F64) return;
  tess_array *loss = total(tess_mul(grown, spread_at_random(&weights, 1)));
  EXPECT(tess_backward(loss) == TESS_OK, "%s", tess_last_error());
  expect_values(tess_grad(array), &gradient, 0);
}

TEST(a_halo_of_any_width_holds_what_lies_around_the_tile) {
  FOR_TRIALS("tess_halo", 150) {
    const tess_dtype dtype = one_in(2) ? TESS_F64 : draw_dtype(&trial_seed);
    const serial x = serial_drawn(dtype, draw_small_shape(one_in(10) ? 0 : 1, 3), -8, 8);
    tess_sharding *sharding =
        draw_sharding(ctx, &trial_seed, x.shape, DRAW_ANY & ~DRAW_IRREGULAR).sharding;
    if (one_in(8)) sharding = tess_sharding_in_memory(sharding, TESS_MEMORY_UNPINNED_HOST);
    tell(" %s %s in %s", tess_dtype_name(dtype), shape_text(x.shape), tess_sharding_text(sharding));
    compare_halo(&x, spread(&x, sharding));
  }
  expect_identical_replicas();
}

TEST(shuffled_tiles_form_a_grid_though_two_are_empty_at_one_place) {
  if (ranks < 4) skip();
  const serial x = serial_iota(TESS_F64, TESS_SHAPE(5));
  const char *text = "concrete([5]; [4]@[1], [0]@[5], [1]@[0], [0]@[5]) on 0-3";
  compare_halo(&x, spread(&x, tess_sharding_parse(ctx, text)));
}

MESH_TEST(a_view_has_a_halo_too) {
  const serial x = {TESS_F32, TESS_SHAPE(3, 2), 6, (exact[]){0, 3, 1, 4, 2, 5}};
  compare_halo(&x, tess_permute(iota(TESS_SHAPE(2, 3), "y,x"), TESS_AXES(1, 0)));
}

MESH_TEST(only_the_faces_and_corners_move) {
  const int64_t rows = tess_mesh_axis_size(mesh, "x"), columns = ranks / rows;
  tess_array *x = iota(TESS_SHAPE(40, 30), "x,y");
  bytes_moved();
  assert_made(tess_halo(x, TESS_OPTIONS(tess_halo_options, .before = {1, 1}, .after = {1, 1})));
  EXPECT_MOVED(4 * ((40 + 2 * (rows - 1)) * (30 + 2 * (columns - 1)) - 40 * 30));
  expect_same(tess_halo(x, NULL), x, 0);
}

MESH_TEST(a_halo_that_cannot_be_is_refused) {
  tess_array *x = iota(TESS_SHAPE(4), "x"), *empty = iota(TESS_SHAPE(0), "x");
  assert_refused(!tess_halo(x, TESS_OPTIONS(tess_halo_options, .before = {-1})), "-1");
  assert_refused(!tess_halo(x, TESS_OPTIONS(tess_halo_options, .after = {0, 1})), "axis 1");
  assert_refused(!tess_halo(x, TESS_OPTIONS(tess_halo_options, .after = {INT64_MAX})),
                 "9223372036854775807");
  assert_refused(!tess_halo(empty, TESS_OPTIONS(tess_halo_options, .after = {1}, .periodic = {1})),
                 "periodic");
  assert_refused(
      !tess_halo(tess_zeros(ctx, TESS_F32, TESS_SHAPE(4), tess_sharding_opaque(ctx, NULL)), NULL),
      "opaque");
  if (ranks < 3) return;
  const tess_sharding *bricks =
      tess_sharding_parse(ctx, "concrete([4,6]; [4,2]@[0,0], [3,4]@[0,2], [1,4]@[3,2]) on 0-2");
  assert_refused(!tess_halo(tess_iota(ctx, TESS_F32, TESS_SHAPE(4, 6), bricks), NULL), "grid");
}
