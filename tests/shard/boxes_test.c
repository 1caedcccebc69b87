/* Stretches, the index of boxes, and tile maps too large to simulate. */
#include "core/shape.h"
#include "runtime/context.h"
#include "shard/imagined.h"
#include "shard/plan.h"

TEST(a_stretch_is_cut_into_few_boxes_that_lie_end_to_end) {
  const tess_box whole = {TESS_SHAPE(3, 4, 1, 5)};
  for (int64_t start = 0; start <= 60; start++) {
    for (int64_t stop = start; stop <= 60; stop++) {
      tess_box boxes[TESS_MAX_RANGE_BOXES];
      const int count = tess_range_boxes(whole.shape, start, stop, boxes);
      int64_t at = start;
      for (int i = 0; i < count; at += tess_shape_count(boxes[i++].shape)) {
        tess_box inside;
        assert_true(tess_box_intersect(&whole, &boxes[i], &inside));
        assert_true(tess_box_equal(&inside, &boxes[i]) && tess_box_is_range(&whole, &inside, at));
      }
      assert_true(at == stop && count <= 5);
    }
  }
  assert_false(tess_box_is_range(&whole, &(tess_box){TESS_SHAPE(1, 2, 1, 4)}, 0));
}

static bool add_number(void *sum, int64_t number, const tess_box *box) {
  (void)box;
  *(int64_t *)sum += (number + 1) * (number + 1);
  return true;
}

static tess_box draw_box(uint64_t *seed) {
  tess_box box = {.shape.ndim = 3};
  for (int axis = 0; axis < 3; axis++) {
    box.origin[axis] = draw_below(seed, 100);
    box.shape.dims[axis] = 1 + draw_below(seed, 30);
  }
  return box;
}

TEST(the_index_finds_what_trying_every_box_does) {
  enum { COUNT = 1000 };
  uint64_t seed = 5;
  TESS_AUTO_FREE tess_box *boxes = TESS_NEW(tess_box, COUNT);
  for (int i = 0; i < COUNT; i++) boxes[i] = draw_box(&seed);
  tess_box_index *index = tess_box_index_create(boxes, COUNT);
  for (int trial = 0; trial < 200; trial++) {
    tess_box query = draw_box(&seed), both;
    int64_t found = 0, expected = 0;
    tess_box_index_search(index, &query, add_number, &found);
    for (int i = 0; i < COUNT; i++) {
      if (tess_box_intersect(&query, &boxes[i], &both)) add_number(&expected, i, NULL);
    }
    assert_int_equal(found, expected);
  }
  tess_box_index_free(index);
}

/* Columns that are each cut in two at a height of their own, in no order. */
static tess_tile_map *staggered_columns(tess_shape shape, uint64_t seed) {
  const int64_t height = shape.dims[0], width = shape.dims[1];
  TESS_AUTO_FREE tess_placed_box *boxes = TESS_NEW(tess_placed_box, 2 * width);
  for (int64_t i = 0; i < width; i++) {
    const int64_t column = i * 7919 % width, cut = draw_below(&seed, height);
    boxes[2 * i] = (tess_placed_box){{TESS_SHAPE(cut, 1), {0, column}}, 0};
    boxes[2 * i + 1] = (tess_placed_box){{TESS_SHAPE(height - cut, 1), {cut, column}}, 1};
  }
  return tess_tile_map_from_boxes(shape, boxes, 2 * width, 2);
}

/* Trying all pairs would take 10^10 steps. */
TEST(two_lists_of_100000_boxes_are_planned) {
  const tess_shape shape = TESS_SHAPE(1000000, 50000);
  TESS_AUTO(tess_tile_map) source = staggered_columns(shape, 6);
  TESS_AUTO(tess_tile_map) target = staggered_columns(shape, 7);
  tess_topology *topology = tess_topology_create((int[]){0, 0}, 2);
  int64_t received = 0;
  for (int rank = 0; rank < 2; rank++) {
    TESS_AUTO(tess_plan) plan = tess_plan_create(source, target, topology, rank);
    for (int64_t i = 0; i < plan->stages[0].receive_count; i++) {
      received += tess_shape_count(plan->stages[0].receives[i].shape);
    }
  }
  assert_true(received == tess_shape_count(shape));
  tess_topology_free(topology);
}

TEST(grids_of_every_kind_lower_to_splits_that_operations_can_keep) {
  static const struct {
    const char *text;
    tess_sharding_form form;
  } cases[] = {
      {"single(2)", TESS_FORM_GRID},
      {"even([4,6]; [2,6]) on 0-3", TESS_FORM_GRID},
      {"concrete([6]; [2]@[0], [0]@[0], [0]@[0], [4]@[2])", TESS_FORM_GRID},
      {"concrete([4]; [1]@[3], [3]@[0], [3]@[0], [1]@[3]) on 2,3,1,0", TESS_FORM_GRID},
      {"concrete([4]; [1]@[3], [3]@[0], [3]@[0], [3]@[0])", TESS_FORM_IRREGULAR},
      {"opaque", TESS_FORM_OPAQUE},
  };
  IMAGINE(ctx, 4);
  for (int i = 0; i < TESS_COUNT(cases); i++) {
    const tess_sharding *sharding = tess_sharding_parse(ctx, cases[i].text);
    assert_made(sharding);
    assert_int_equal(sharding->form, cases[i].form);
  }
  const tess_sharding *rows = tess_sharding_even(ctx, TESS_SHAPE(8, 3), TESS_SHAPE(2, 3), NULL);
  TESS_AUTO(tess_sharding) named = tess_sharding_from_spec(&rows->spec);
  assert_true(tess_sharding_same(named, tess_sharding_split(ctx, 0)));
}

TEST(the_halo_of_a_large_tile_takes_one_round) {
  enum { SIDE = 1 << 16 };
  IMAGINE(ctx, 4);
  const tess_sharding *blocks = tess_sharding_named(tess_mesh_create(ctx, "x=2,y=2"), "x,y");
  TESS_AUTO(tess_tile_map) source = tess_tile_map_of(blocks, TESS_SHAPE(2 * SIDE, 2 * SIDE));
  TESS_AUTO(tess_tile_map) target = tess_tile_map_of(blocks, source->shape);
  const int64_t starts[] = {-1, SIDE - 1}, stops[] = {SIDE + 1, 2 * SIDE + 1};
  for (int axis = 0; axis < 2; axis++) tess_tile_map_set_windows(target, axis, starts, stops, true);
  TESS_AUTO(tess_plan) plan = tess_plan_create(source, target, ctx->topology, 0);
  assert_int_equal(plan->stages[0].receive_count, 9);
  assert_int_equal(tess_stage_rounds(&plan->stages[0], 8, 8 << 20), 1);
}
