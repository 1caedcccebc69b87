/* Moves by their usual names: each changes one mesh axis's role, and moves the least that it can.
 */
#include "ops/directed.h"

static void expect_move(tess_array *result, tess_shape shape, const char *from, const char *to) {
  tell("\n  from %s to %s:", from, to);
  EXPECT_MOVED(price_of(shape, from, to));
  expect_tiles(result, spec(to));
  const serial expected = serial_iota(TESS_F32, shape);
  expect_values(result, &expected, 0);
  bytes_moved();
}

MESH_TEST(each_is_the_reshard_that_its_name_says) {
  const tess_shape shape = TESS_SHAPE(7, 5);
  tess_array *blocks = iota(shape, "x,y"), *nested = iota(shape, "x*y");
  tess_array *terms = iota(shape, "y partial(x)");
  bytes_moved();
  expect_move(tess_all_gather(blocks, "x"), shape, "x,y", "_,y");
  expect_move(tess_all_gather(nested, "y"), shape, "x*y", "x");
  expect_move(tess_all_gather(nested, "x"), shape, "x*y", "y");
  expect_move(tess_all_to_all(blocks, "x", -1), shape, "x,y", "_,y*x");
  expect_move(tess_all_to_all(nested, "y", 1), shape, "x*y", "x,y");
  expect_move(tess_reduce_scatter(terms, "x", 1), shape, "y partial(x)", "y,x");
  expect_move(tess_reduce_scatter(terms, "x", 0), shape, "y partial(x)", "y*x");
  expect_move(tess_all_reduce(terms, "x"), shape, "y partial(x)", "y");
}

MESH_TEST(given_cuts_survive_a_collective_over_another_axis) {
  const char *cuts = tess_mesh_axis_size(mesh, "y") == 2 ? "x,y[1,4]" : "x,y[5]";
  const char *kept = tess_mesh_axis_size(mesh, "y") == 2 ? "_,y[1,4]" : "_,y[5]";
  tess_array *x = iota(TESS_SHAPE(7, 5), cuts);
  bytes_moved();
  expect_move(tess_all_gather(x, "x"), TESS_SHAPE(7, 5), cuts, kept);
}

static tess_array *own_terms(const char *spec_text) {
  int32_t mine[] = {rank + 1, -rank};
  return tess_from_tile(ctx, TESS_I32, TESS_SHAPE(2), mine, spec(spec_text), NULL);
}

MESH_TEST(an_all_reduce_does_what_is_pending_over_one_axis) {
  const char *const pending[] = {"partial(x,y)", "partial(x,y,max)", "partial(x,y,min)"};
  const int sum = ranks * (ranks + 1) / 2;
  const int expected[][2] = {{sum, ranks - sum}, {ranks, 0}, {1, 1 - ranks}};
  for (int i = 0; i < COUNT(pending); i++) {
    tess_array *half = tess_all_reduce(own_terms(pending[i]), "x");
    assert_true(is_pending(half) || tess_mesh_axis_size(mesh, "y") == 1);
    tess_array *whole = tess_all_reduce(half, "y");
    assert_false(is_pending(whole));
    EXPECT_VALUES(whole, expected[i][0], expected[i][1]);
    EXPECT_VALUES(tess_reduce_scatter(own_terms(pending[i]), "x", 0), expected[i][0],
                  expected[i][1]);
  }
}

MESH_TEST(a_shift_passes_tiles_around_the_ring) {
  const tess_shape shape = TESS_SHAPE(7, 5);
  const int size = tess_mesh_axis_size(mesh, "x"), across = ranks / size;
  const int64_t offsets[] = {1, -1, 0, 6, INT64_MIN};
  for (int i = 0; i < COUNT(offsets); i++) {
    tess_array *x = iota(shape, "x,y");
    bytes_moved();
    tess_array *shifted = tess_shift(x, "x", offsets[i]);
    EXPECT_MOVED(offsets[i] % size == 0 ? 0 : 7 * 5 * 4);
    const int source = (rank + (size - (int)(offsets[i] % size)) * across) % ranks;
    tess_shard theirs;
    tess_tile mine;
    assert_ok(tess_sharding_shard(spec("x,y"), shape, source, &theirs));
    assert_ok(tess_array_tile(shifted, &mine));
    assert_true(tess_shape_equal(mine.shape, theirs.shape));
    assert_memory_equal(mine.origin, theirs.origin, 2 * sizeof *mine.origin);
    expect_same(shifted, x, 0);
  }
}

MESH_TEST(shifts_all_the_way_around_bring_each_tile_home) {
  tess_array *x = iota(TESS_SHAPE(7, 5), "x,y");
  for (int step = 0; step < tess_mesh_axis_size(mesh, "x"); step++) x = tess_shift(x, "x", 1);
  assert_true(tess_sharding_equal(tess_array_sharding(x), spec("x,y")));
}

TEST(a_broadcast_gives_every_rank_the_roots_tile) {
  FOR_TRIALS("tess_broadcast", 40) {
    const tess_dtype dtype = one_in(2) ? TESS_F64 : draw_dtype(&trial_seed);
    const serial x = serial_drawn(dtype, draw_small_shape(0, 3), -3, 3);
    tess_array *array = spread_at_random(&x, 1);
    const tess_sharding *sharding = tess_array_sharding(array);
    const int root = tess_sharding_device(sharding, below(tess_sharding_device_count(sharding)));
    tess_shard shard;
    assert_ok(tess_sharding_shard(sharding, x.shape, root, &shard));
    const serial tile = serial_zeros(dtype, shard.shape), gradient = serial_zeros(dtype, x.shape);
    for (int64_t i = 0; i < tile.count; i++) {
      position where = position_of(shard.shape, i);
      for (int axis = 0; axis < x.shape.ndim; axis++) where.at[axis] += shard.origin[axis];
      tile.values[i] = *element(&x, where);
      *element(&gradient, where) = 2 * tile.values[i];
    }
    tess_array *result = tess_broadcast(dtype == TESS_F64 ? tracked(array) : array, root);
    expect_tiles(result, tess_sharding_replicated(ctx));
    expect_values(result, &tile, 0);
    if (dtype != TESS_F64) continue;
    EXPECT(tess_backward(total(tess_square(result))) == TESS_OK, "%s", tess_last_error());
    expect_values(tess_grad(array), &gradient, 0);
  }
}

MESH_TEST(an_opaque_value_can_be_broadcast) {
  int64_t mine[] = {10 * rank, 1, 2, 3, 4};
  tess_array *x = tess_from_tile(ctx, TESS_I64, TESS_SHAPE(rank == ranks - 1 ? 2 : 5), mine,
                                 tess_sharding_opaque(ctx, NULL), NULL);
  EXPECT_VALUES(tess_broadcast(x, ranks - 1), 10 * (ranks - 1), 1);
}

MESH_TEST(gradients_flow_back_through_collectives) {
  tess_array *x = parameter(TESS_SHAPE(7, 5), "x,y"), *weights = drawn(TESS_SHAPE(7, 5), "_,x");
  tess_array *y = tess_all_reduce(tess_constrain(x, "_,y partial(x)"), "x");
  y = tess_reduce_scatter(tess_constrain(y, "_,y partial(x)"), "x", 0);
  y = tess_all_gather(tess_shift(tess_all_to_all(y, "x", 1), "x", 1), "x");
  assert_ok(tess_backward(total(tess_mul(y, weights))));
  expect_same(tess_grad(x), weights, 0);
}
