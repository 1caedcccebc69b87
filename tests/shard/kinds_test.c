/* Meshes and the five kinds of sharding, as a user sees them. */
#include <inttypes.h>

#include "shard/draw.h"
#include "shard/imagined.h"

/* Each rank's index ranges, as "0:3,0:2 3:5,0:2 -", with "-" for a rank that is left out. */
static void expect_shards(const tess_context *ctx, const tess_sharding *sharding, tess_shape shape,
                          const char *expected) {
  char text[1024] = "";
  FILE *out = fmemopen(text, sizeof text, "w");
  for (int rank = 0; rank < tess_rank_count(ctx); rank++) {
    tess_shard shard;
    assert_ok(tess_sharding_shard(sharding, shape, rank, &shard));
    fprintf(out, "%s%s", rank ? " " : "", shard.held ? "" : "-");
    for (int axis = 0; shard.held && axis < shape.ndim; axis++) {
      fprintf(out, "%s%" PRId64 ":%" PRId64, axis ? "," : "", shard.origin[axis],
              shard.origin[axis] + shard.shape.dims[axis]);
    }
  }
  fclose(out);
  assert_string_equal(text, expected);
}

TEST(a_mesh_tells_its_axes_and_where_a_rank_lies) {
  IMAGINE(ctx, 8);
  tess_mesh *mesh = tess_mesh_create(ctx, " data = -1 , model=2 ");
  assert_int_equal(tess_mesh_axis_count(mesh), 2);
  assert_string_equal(tess_mesh_axis_name(mesh, 1), "model");
  assert_int_equal(tess_mesh_axis_size(mesh, "data"), 4);
  assert_int_equal(tess_mesh_coordinate(mesh, "data", 5), 2);
  assert_refused(tess_mesh_axis_size(mesh, "dta") == -1,
                 "no axis \"dta\"; its axes are data, model");
  assert_refused(!tess_mesh_axis_name(mesh, 2), "no axis 2");
  assert_refused(tess_mesh_coordinate(mesh, "data", 8) == -1, "8 is out of range");

  tess_mesh *some = tess_mesh_create_on(ctx, "x=2,y=-1", (int[]){7, 1, 4, 2}, 4);
  assert_int_equal(tess_mesh_coordinate(some, "x", 4), 1);
  assert_refused(tess_mesh_coordinate(some, "x", 0) == -1, "leaves rank 0 out");
  expect_shards(ctx, tess_sharding_named(some, "x*y"), TESS_SHAPE(4), "- 1:2 3:4 - 2:3 - - 0:1");
}

TEST(a_wrong_mesh_is_refused_with_its_text) {
  static const char *const cases[][2] = {
      {"x=4,y=2", "mesh \"x=4,y=2\": it does not fit 6 ranks: it needs 8"},
      {"x=-1,y=4", "it needs a multiple of 4"},
      {"x=-1,y=-1", "only one size may be -1"},
      {"x=0", "has size 0"},
      {"x=2147483647,y=2147483647,z=2147483647", "does not fit 6 ranks"},
      {"x=99999999999999999999", "fits 63 bits"},
      {"x=3,x=2", "\"x\" is named twice"},
      {"x:6", "expected \"=\" and a size, but found \":6\" at character 2"},
      {"x=3 y=2", "expected \",\" or the end, but found \"y\""},
      {"", "but the text ends"},
      {"max=6", "\"max\" has a meaning in specs"},
      {"an_axis_with_a_name_of_32_letters=6", "longer than 31 characters"},
      {"a=1,b=1,c=1,d=1,e=1,f=1,g=1,h=1,i=1,j=1,k=1,l=1,m=1,n=1,o=1,p=1,q=6", "at most 16 axes"}};
  IMAGINE(ctx, 6);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_refused(!tess_mesh_create(ctx, cases[i][0]), cases[i][1]);
  }
}

TEST(a_wrong_spec_is_refused_with_the_word_and_the_choices) {
  static const char *const cases[][2] = {
      {"data,modle",
       "spec \"data,modle\": the mesh has no axis \"modle\"; its axes are data, model"},
      {"data,data", "\"data\" is used twice"},
      {"data partial(data)", "\"data\" is used twice"},
      {"partial(model,mean)", "then sum, max or min: the mesh has no axis \"mean\""},
      {"data partail(model)", "\"partial(...)\" or the spec's end, but found \"partail\""},
      {"data,,model", "expected a mesh axis or \"_\""},
      {"data*", "expected a mesh axis, but the text ends"},
      {"data[1,2]", "cut into 3 parts, but 2 tile sizes"},
      {"model[1,-2]", "expected a tile size"},
      {"model[576460752303423488,1]", "more than 2^59"},
      {"_,_,_,_,_,_,_,_,data", "more than 8 entries"},
      {"data\x1b[2J", "found \"\\x1b[2J\""}};
  IMAGINE(ctx, 6);
  tess_mesh *mesh = tess_mesh_create(ctx, "data=3,model=2");
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_refused(!tess_sharding_named(mesh, cases[i][0]), cases[i][1]);
  }
  assert_refused(!tess_sharding_split(ctx, -1), "cannot count from the end");
  assert_refused(!tess_sharding_split(ctx, 8), "0 to 7, not 8");
}

TEST(extents_are_split_larger_tiles_first_and_nest) {
  IMAGINE(ctx, 4);
  tess_mesh *mesh = tess_mesh_create(ctx, "x=2,y=2");
  expect_shards(ctx, tess_sharding_split(ctx, 0), TESS_SHAPE(10), "0:3 3:6 6:8 8:10");
  expect_shards(ctx, tess_sharding_split(ctx, 0), TESS_SHAPE(3), "0:1 1:2 2:3 3:3");
  expect_shards(ctx, tess_sharding_named(mesh, "x*y"), TESS_SHAPE(10), "0:3 3:5 5:8 8:10");
  expect_shards(ctx, tess_sharding_named(mesh, "y*x"), TESS_SHAPE(10), "0:3 5:8 3:5 8:10");
  expect_shards(ctx, tess_sharding_named(mesh, "_,y[5,0]"), TESS_SHAPE(2, 5),
                "0:2,0:5 0:2,5:5 0:2,0:5 0:2,5:5");
}

TEST(a_sharding_that_does_not_fit_gives_the_numbers) {
  IMAGINE(ctx, 4);
  tess_mesh *mesh = tess_mesh_create(ctx, "x=4");
  const tess_shape shape = TESS_SHAPE(2, 14);
  tess_shard shard;
  assert_refused(tess_sharding_shard(tess_sharding_named(mesh, "_,x[2,3,4,4]"), shape, 0, &shard),
                 "does not fit shape [2, 14]: its tiles along axis 1 add up to 13, not 14");
  assert_refused(tess_sharding_shard(tess_sharding_named(mesh, "_,x[3,3,3,3]"), shape, 0, &shard),
                 "add up to 12, not 14");
  assert_refused(tess_sharding_shard(tess_sharding_split(ctx, 2), shape, 0, &shard),
                 "it splits axis 2, and the shape has 2 axes");
  tess_sharding *even = tess_sharding_even(ctx, TESS_SHAPE(4, 14), TESS_SHAPE(1, 14), NULL);
  assert_refused(tess_sharding_shard(even, shape, 0, &shard), "made for shape [4, 14]");
  assert_refused(tess_sharding_shard(tess_sharding_opaque(ctx, NULL), shape, 0, &shard),
                 "no global index");
}

TEST(even_tiles_go_to_devices_in_row_major_order_with_replicas_together) {
  IMAGINE(ctx, 4);
  const tess_shape shape = TESS_SHAPE(4, 6);
  expect_shards(ctx, tess_sharding_even(ctx, shape, TESS_SHAPE(2, 3), NULL), shape,
                "0:2,0:3 0:2,3:6 2:4,0:3 2:4,3:6");
  expect_shards(ctx, tess_sharding_even(ctx, shape, TESS_SHAPE(2, 6), NULL), shape,
                "0:2,0:6 0:2,0:6 2:4,0:6 2:4,0:6");
  expect_shards(ctx, tess_sharding_even(ctx, shape, TESS_SHAPE(4, 2), ON(3, 0, 1)), shape,
                "0:4,2:4 0:4,4:6 - 0:4,0:2");
  expect_shards(ctx, tess_sharding_single(ctx, 2), shape, "- - 0:4,0:6 -");
}

TEST(wrong_shapes_and_devices_are_refused_with_the_numbers) {
  IMAGINE(ctx, 4);
  const tess_shape shape = TESS_SHAPE(4, 6), huge = TESS_SHAPE(INT64_C(1) << 40, INT64_C(1) << 40);
  assert_refused(!tess_sharding_even(ctx, shape, TESS_SHAPE(4, 4), NULL), "4 does not divide 6");
  assert_refused(!tess_sharding_even(ctx, shape, TESS_SHAPE(0, 6), NULL), "0 does not divide 4");
  assert_refused(!tess_sharding_even(ctx, shape, TESS_SHAPE(4, 2), NULL),
                 "3 tiles cannot be assigned equally to 4 devices");
  assert_refused(!tess_sharding_even(ctx, shape, TESS_SHAPE(4), NULL), "2 and 1 axes");
  assert_refused(!tess_sharding_even(ctx, huge, huge, NULL), "overflows");
  assert_refused(!tess_sharding_even(ctx, TESS_SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1), shape, NULL),
                 "0 to 8 axes, not 9");
  assert_refused(!tess_sharding_even(ctx, shape, shape, ON(1, 2, 1)), "device 1 is named twice");
  assert_refused(!tess_sharding_opaque(ctx, ON(0, 4)),
                 "device 4 is out of range: the ranks are 0 to 3");
  assert_refused(!tess_sharding_single(ctx, -1), "device -1 is out of range");
  assert_refused(
      !tess_sharding_opaque(ctx, TESS_OPTIONS(tess_sharding_options, .devices = &(int){1})),
      "at least 1 device, not 0");
  assert_refused(!tess_sharding_opaque(ctx, TESS_OPTIONS(tess_sharding_options, .device_count = 2)),
                 "2 devices is NULL");
  assert_refused(!tess_sharding_in_memory(tess_sharding_single(ctx, 0), 9),
                 "9 is not a tess_memory");
}

TEST(concrete_shards_without_origins_are_laid_out_as_a_grid) {
  static const char *const cases[][2] = {
      {"concrete([2,14]; [2,2], [2,3], [2,4], [2,5])", "0:2,0:2 0:2,2:5 0:2,5:9 0:2,9:14"},
      {"concrete([2,14]; [0,4], [0,10], [2,4], [2,10])", "0:0,0:4 0:0,4:14 0:2,0:4 0:2,4:14"},
      {"concrete([2,14]; [2,0], [2,14], [2,0], [2,0])", "0:2,0:0 0:2,0:14 0:2,14:14 0:2,14:14"},
      {"concrete([2,14]; [2,5], [2,5], [2,9], [2,9])", "0:2,0:5 0:2,0:5 0:2,5:14 0:2,5:14"}};
  IMAGINE(ctx, 4);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    expect_shards(ctx, tess_sharding_parse(ctx, cases[i][0]), TESS_SHAPE(2, 14), cases[i][1]);
  }
  expect_shards(ctx, tess_sharding_parse(ctx, "concrete([0,3]; [0,1], [0,2], [0,1], [0,2])"),
                TESS_SHAPE(0, 3), "0:0,0:1 0:0,1:3 0:0,0:1 0:0,1:3");
}

TEST(concrete_shards_that_do_not_tile_the_array_are_refused) {
  static const char *const cases[][2] = {
      {"concrete([2,14]; [2,2], [2,3], [2,4], [2,4])", "along axis 1 their extents add up to 13"},
      {"concrete([2,4]; [1,1], [1,3], [1,3], [1,1])", "shards 0 and 2 would cover the same range"},
      {"concrete([4]; [2], [2])", "2 shard shapes for 4 devices"},
      {"concrete([4]; [5]) on 0",
       "shard 0: its extent 5 from index 0 lies outside the 4 of axis 0"},
      {"concrete([4]; [2], [2,1]) on 0-1", "shard 1: its shape [2, 1] has 2 axes, not 1"},
      {"concrete([4]; [2]@[0], [2]@[3]) on 0-1", "extent 2 from index 3 lies outside"},
      {"concrete([4]; [3]@[0], [2]@[2]) on 0-1", "shards 0 and 1 overlap in part"},
      {"concrete([4]; [1]@[0], [2]@[2]) on 0-1", "they cover 3 of 4 elements"},
      {"concrete([4]; [2]@[0], [2]) on 0-1", "give all or none"}};
  IMAGINE(ctx, 4);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_refused(!tess_sharding_parse(ctx, cases[i][0]), cases[i][1]);
  }
}

TEST(concrete_shards_lie_at_their_origins_and_keep_their_device_order) {
  IMAGINE(ctx, 4);
  const tess_shape shape = TESS_SHAPE(4, 6);
  const tess_shape shards[] = {TESS_SHAPE(1, 4), TESS_SHAPE(4, 2), TESS_SHAPE(3, 4)};
  const int64_t origins[] = {3, 2, 0, 0, 0, 2};
  tess_sharding *tee = tess_sharding_concrete(
      ctx, shape, shards, 3,
      TESS_OPTIONS(tess_sharding_options, DEVICES(2, 3, 0), .origins = origins));
  expect_shards(ctx, tee, shape, "0:3,2:6 - 3:4,2:6 0:4,0:2");
  tess_sharding *reversed = tess_sharding_parse(ctx, "concrete([4]; [1]@[3], [3]@[0]) on 1,2");
  expect_shards(ctx, reversed, TESS_SHAPE(4), "- 3:4 0:3 -");
  assert_int_equal(tess_sharding_device_count(reversed), 2);
  assert_int_equal(tess_sharding_device(reversed, 0), 1);
  assert_refused(tess_sharding_device(reversed, 2) == -1, "no entry 2");
}

TEST(each_text_is_a_different_sharding_and_is_written_as_it_was_read) {
  static const char *const texts[] = {
      "single(3)",
      "single(3) in pinned_host",
      "single(0)",
      "opaque on 0-3",
      "opaque on 3,0-2 in unpinned_host",
      "even([4,6]; [2,6]) on 0-1",
      "even([4,6]; [2,6]) on 1,0",
      "even([8,6]; [4,6]) on 0-1",
      "even([]; []) on 0-3 in device",
      "concrete([4,6]; [2,6], [2,6]) on 0-1",
      "concrete([4,6]; [3,6], [1,6]) on 0-1",
      "concrete([4,6]; [2,6]@[2,0], [2,6]@[0,0]) on 1,0",
      "concrete([3]; [1]@[0], [2]@[1], [2]@[1]) on 0-2",
      "concrete([4]; [1], [1], [1], [1])",
      "named(x=2,y=2; _)",
      "named(x=4; _)",
      "named(x=2,y=2; x*y)",
      "named(x=2,y=2; y*x)",
      "named(x=2,y=2; x,y)",
      "named(x=2,y=2; _,x*y)",
      "named(x=2,y=2; x[1,3],y)",
      "named(x=2,y=2; x partial(y))",
      "named(x=2,y=2; x partial(y,max))",
      "named(x=2,y=2; partial(x,y,min)) on 3,2,1,0 in pinned_host",
  };
  IMAGINE(ctx, 4);
  for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
    tess_sharding *sharding = tess_sharding_parse(ctx, texts[i]);
    assert_made(sharding);
    assert_string_equal(tess_sharding_text(sharding), texts[i]);
    for (size_t j = 0; j <= i; j++) {
      tess_sharding *other = tess_sharding_parse(ctx, texts[j]);
      CHECK(tess_sharding_equal(sharding, other) == (i == j), "%s and %s", texts[i], texts[j]);
      assert_true((tess_sharding_hash(sharding) == tess_sharding_hash(other)) == (i == j));
    }
  }
}

TEST(axis_names_and_spelled_out_cuts_do_not_make_shardings_differ) {
  IMAGINE(ctx, 4);
  tess_sharding *split = tess_sharding_split(ctx, 0);
  tess_sharding *spelled = tess_sharding_named(tess_mesh_create(ctx, "data=4"), "data[3,3,2,2],_");
  assert_true(tess_sharding_equal(split, spelled));
  assert_true(tess_sharding_hash(split) == tess_sharding_hash(spelled));
  tess_sharding *offloaded = tess_sharding_in_memory(split, TESS_MEMORY_PINNED_HOST);
  assert_int_equal(tess_sharding_memory_kind(offloaded), TESS_MEMORY_PINNED_HOST);
  assert_int_equal(tess_sharding_kind_of(offloaded), TESS_SHARDING_NAMED);
  assert_true(tess_sharding_equal(tess_sharding_in_memory(offloaded, TESS_MEMORY_DEFAULT), split));
}

TEST(a_wrong_text_is_refused_with_the_choices) {
  static const char *const cases[][2] = {
      {"singel(0)", "one of single, even, concrete, opaque, named, but found \"singel\""},
      {"single(0) in host", "\"host\" is not one of device, pinned_host, unpinned_host"},
      {"single(0) on 1", "expected \"in MEMORY\" or the end"},
      {"opaque on 0-2000000000", "device 2000000000 is out of range"},
      {"opaque on 3-1", "does not rise"},
      {"opaque on 0-3,0-3,0-3", "device 0 is named twice"},
      {"even([1,1,1,1,1,1,1,1,1]; [1])", "at most 8 axes"},
      {"named(x=4; x", "\")\" after its spec is missing"},
      {"named(x=4; x) x)", "but found \"x\""},
      {"named(x=2; x)", "does not fit 4 ranks"}};
  IMAGINE(ctx, 4);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_refused(!tess_sharding_parse(ctx, cases[i][0]), cases[i][1]);
  }
}

TEST(a_failure_passes_through_later_calls_and_a_success_leaves_it) {
  IMAGINE(ctx, 2);
  tess_sharding *failed = tess_sharding_named(tess_mesh_create(ctx, "x=3"), "x");
  assert_null(tess_sharding_text(tess_sharding_in_memory(failed, TESS_MEMORY_DEVICE)));
  assert_int_equal(tess_sharding_kind_of(failed), TESS_NO_SHARDING);
  assert_false(tess_sharding_equal(failed, failed));
  assert_made(tess_sharding_parse(ctx, "concrete([4]; [1]@[3], [3]@[0])"));
  assert_made(tess_sharding_parse(ctx, "concrete([0,2]; [0,1], [0,1])"));
  IMAGINE(wider, 4);
  assert_made(tess_sharding_parse(wider, "concrete([0,3]; [0,1], [0,2], [0,1], [0,2])"));
  assert_made(tess_sharding_parse(wider, "concrete([3]; [1]@[0], [2]@[1], [2]@[1]) on 0-2"));
  assert_refused(!failed, "mesh \"x=3\": it does not fit 2 ranks");
}

TEST(random_shardings_parse_back_with_the_same_shards) {
  uint64_t seed = 4;
  for (int i = 0; i < 3000; i++) {
    IMAGINE(ctx, 1 + i % 12);
    const tess_shape shape = draw_shape(&seed);
    tess_sharding *drawn =
        tess_sharding_in_memory(draw_sharding(ctx, &seed, shape, DRAW_ANY).sharding,
                                (tess_memory_kind)draw_below(&seed, 4));
    tess_sharding *parsed = tess_sharding_parse(ctx, tess_sharding_text(drawn));
    CHECK(tess_sharding_equal(drawn, parsed), "%s: %s", tess_sharding_text(drawn),
          tess_last_error());
    for (int rank = 0; rank < tess_rank_count(ctx); rank++) {
      tess_shard a, b;
      assert_ok(tess_sharding_shard(drawn, shape, rank, &a));
      assert_ok(tess_sharding_shard(parsed, shape, rank, &b));
      assert_true(a.held == b.held && tess_shape_equal(a.shape, b.shape));
      assert_memory_equal(a.origin, b.origin, sizeof a.origin);
    }
  }
}

UNIT_MAIN
