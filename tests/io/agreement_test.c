/* What is wrong on one rank alone is one error on all, and the ranks stay in step. */
#include "io/files.h"

static bool is_odd_one(void) { return rank == 1; }

static void assert_in_step(void) { assert_int_equal(total_over_ranks(1), ranks); }

static const char *file_of_two(void) {
  tess_array *a = patterned(TESS_I32, TESS_SHAPE(6), 1, tess_sharding_split(ctx, 0));
  tess_array *b = patterned(TESS_I32, TESS_SHAPE(6), 2, tess_sharding_split(ctx, 0));
  assert_ok(tess_save(state_of("a", a, "b", b, NULL), path_of("two.h5"), NULL));
  return path_of("two.h5");
}

/* x/0, x/1 and x/2 of four bytes each, of which the second has the given dtype and count. */
static const char *opaque_file(const char *dtype, int count) {
  char bytes[512] = {0};
  const int64_t length =
      snprintf(bytes + 8, sizeof bytes - 8,
               "{\"x/0\": {\"dtype\": \"U8\", \"shape\": [4], \"data_offsets\": [0, 4]},"
               " \"x/1\": {\"dtype\": \"%s\", \"shape\": [%d], \"data_offsets\": [4, 8]},"
               " \"x/2\": {\"dtype\": \"U8\", \"shape\": [4], \"data_offsets\": [8, 12]}}",
               dtype, count);
  *bytes = (char)length;
  write_file(path_of("opaque.safetensors"), bytes, 8 + length + 12);
  return path_of("opaque.safetensors");
}

TEST(an_opaque_load_where_one_ranks_entry_does_not_do) {
  tess_sharding *opaque = tess_sharding_opaque(ctx, NULL);
  assert_made(tess_load(ctx, opaque_file("U8", 4), "x", opaque));
  assert_refused(!tess_load(ctx, opaque_file("F4", 8), "x", opaque), "\"x/1\" cannot be read");
  assert_refused(!tess_load(ctx, opaque_file("I32", 1), "x", opaque), "differ in their dtypes");
  assert_in_step();
}

TEST(a_load_where_one_rank_has_another_name_or_path) {
  const char *path = file_of_two();
  tess_sharding *split = tess_sharding_split(ctx, 0);
  assert_refused(!tess_load(ctx, path, is_odd_one() ? "c" : "a", split), "has no \"c\"");
  assert_refused(!tess_load(ctx, path, is_odd_one() ? NULL : "a", split), "name to load is NULL");
  assert_refused(!tess_load(ctx, path, is_odd_one() ? "b" : "a", split), "different entries");
  assert_refused(!tess_load(ctx, is_odd_one() ? NULL : path, "a", split), "path to read is NULL");
  assert_in_step();
}

TEST(an_open_where_one_rank_has_other_options) {
  const char *path = file_of_two();
  const struct {
    tess_file_options options;
    const char *words;
  } cases[] = {{{1}, "has size 1"},
               {{sizeof(tess_file_options), .format = "zip"}, "is not one of"},
               {{sizeof(tess_file_options), .format = "hdf5"}, "differ in its format"},
               {{sizeof(tess_file_options), .salvage = 1}, "only some salvage"}};
  for (int i = 0; i < COUNT(cases); i++) {
    assert_refused(!tess_file_open(ctx, path, is_odd_one() ? &cases[i].options : NULL),
                   cases[i].words);
  }
  const char bincode[] = {2, 1, 2, 5, 6};
  assert_refused(!tess_from_bincode(ctx, is_odd_one() ? TESS_U8 : TESS_U16, 1, bincode,
                                    sizeof bincode, tess_sharding_split(ctx, 0)),
                 "differ in its format, dtype");
  assert_in_step();
}

TEST(a_restore_a_save_or_a_copy_where_one_rank_has_other_options) {
  const char *path = file_of_two();
  tess_file *file = tess_file_open(ctx, path, NULL);
  tess_state *state = state_of("a", tess_file_load(file, "a", tess_sharding_split(ctx, 0)), NULL);
  const tess_restore_options *unsized = is_odd_one() ? &(tess_restore_options){1} : NULL;
  assert_fails(tess_restore(state, path, unsized), TESS_ERROR_ARGUMENT, "has size 1");
  assert_fails(tess_file_restore(file, state, unsized), TESS_ERROR_ARGUMENT, "has size 1");

  const char *names[] = {"c", NULL};
  const tess_save_options *some =
      is_odd_one() ? TESS_OPTIONS(tess_save_options, .names = names) : NULL;
  assert_fails(tess_save(state, path_of("copy.h5"), some), TESS_ERROR_ARGUMENT, "saved whole");
  assert_fails(tess_file_save(file, path_of("copy.h5"), some), TESS_ERROR_NOT_FOUND, "no \"c\"");
  names[0] = "a";
  assert_fails(tess_file_save(file, path_of("copy.h5"), some), TESS_ERROR_ARGUMENT,
               "different entries");
  assert_int_equal(count_files("copy*"), 0);
}

TEST(a_poll_where_one_rank_has_nowhere_to_put_the_answer) {
  tess_array *a = patterned(TESS_I32, TESS_SHAPE(6), 1, tess_sharding_split(ctx, 0));
  tess_state *state = state_of("a", a, NULL);
  bool done = false;
  assert_ok(tess_save_begin(state, path_of("polled.h5"), NULL));
  assert_int_equal(tess_save_poll(state, is_odd_one() ? NULL : &done),
                   is_odd_one() ? TESS_ERROR_ARGUMENT : TESS_OK);
  assert_ok(tess_save_wait(state));
  assert_patterned(tess_load(ctx, path_of("polled.h5"), "a", tess_sharding_split(ctx, 0)), 1);
}

TEST(an_opaque_array_whose_shape_or_values_are_bad_on_one_rank) {
  tess_sharding *opaque = tess_sharding_opaque(ctx, NULL);
  const float values[2] = {0};
  assert_refused(!tess_zeros(ctx, TESS_F32, TESS_SHAPE(is_odd_one() ? -1 : 2), opaque), "rank 1");
  assert_refused(
      !tess_from_host(ctx, TESS_F32, TESS_SHAPE(2), is_odd_one() ? NULL : values, opaque),
      "rank 1: tess_from_host");
  assert_in_step();
}

static tess_status leave_as_it_is(const tess_tile *inputs, const tess_tile *output,
                                  void *argument) {
  (void)inputs, (void)output, (void)argument;
  return TESS_OK;
}

TEST(a_kernel_whose_opaque_result_has_a_bad_shape_on_one_rank) {
  tess_array *x = tess_zeros(ctx, TESS_F32, TESS_SHAPE(2), tess_sharding_opaque(ctx, NULL));
  const tess_shape shape = TESS_SHAPE(is_odd_one() ? -1 : 2);
  assert_refused(
      !tess_apply(leave_as_it_is, &x, 1, TESS_OPTIONS(tess_apply_options, .shape = &shape)),
      "rank 1");
  assert_in_step();
}

SUITE_MAIN
