/* TESSERA_CHECK: ranks that make different calls all get an error that shows both. */
#include <string.h>

#include "array/tiles.h"

static tess_context *checked;

static bool is_last(void) { return rank == ranks - 1; }

static tess_array *vector(int64_t count) {
  if (!checked) checked = tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .check = 1));
  return tess_iota(checked, TESS_F32, TESS_SHAPE(count), tess_sharding_split(checked, 0));
}

static void assert_shows(bool failed, const char *first, const char *last) {
  TESS_AUTO_FREE char *of_first = tess_format("different calls: rank 0 called %s", first);
  TESS_AUTO_FREE char *of_last = tess_format("; rank %d called %s", ranks - 1, last);
  assert_refused(failed, of_first);
  assert_refused(failed, of_last);
}

TEST(one_rank_sums_nine_values_and_the_others_eight) {
  tess_array *eight = vector(8), *nine = vector(9);
  assert_shows(!tess_sum(is_last() ? nine : eight, TESS_ALL_AXES), "tess_sum(f32 [8] as",
               "tess_sum(f32 [9] as");
  assert_close(item_of(tess_sum(eight, TESS_ALL_AXES)), 28, 0);
}

TEST(arrays_are_made_alike) {
  assert_shows(!vector(8 + is_last()), "tess_iota(f32 [8]", "tess_iota(f32 [9]");
  tess_sharding *everywhere = tess_sharding_replicated(checked);
  assert_refused(!tess_random_normal(checked, TESS_F32, TESS_SHAPE(4), is_last(), everywhere),
                 "seed 1)");
  assert_refused(!tess_full(checked, TESS_F32, TESS_SHAPE(4), 2.5 + is_last(), everywhere), "3.5)");
}

TEST(the_operation_and_a_reshards_target_are_compared) {
  tess_array *x = vector(8);
  assert_shows(!(is_last() ? tess_exp : tess_log)(x), "tess_log(", "tess_exp(");
  assert_shows(!tess_reshard(x, tess_sharding_single(checked, is_last())), "tess_reshard(",
               "tess_reshard(");
  assert_shows(is_last() ? tess_barrier(checked) : tess_print(x, stdout), "tess_print(",
               "tess_barrier()");
}

TEST(a_save_to_different_paths_is_refused) {
  tess_array *x = vector(8);
  tess_state *state = tess_state_create(checked);
  assert_ok(tess_state_add(state, "x", x));
  assert_shows(tess_save(state, is_last() ? "b.h5" : "a.h5", NULL), "tess_save(a.h5)",
               "tess_save(b.h5)");
}

TEST(local_calls_and_opaque_shapes_may_differ) {
  tess_array *x = vector(8);
  tess_tile tile;
  if (is_last()) assert_ok(tess_array_tile(x, &tile));
  if (is_last()) assert_ok(tess_trim(checked));
  float values[] = {1, 2};
  assert_made(tess_from_tile(checked, TESS_F32, TESS_SHAPE(1 + is_last()), values,
                             tess_sharding_opaque(checked, NULL), NULL));
}

TEST(a_rank_that_ends_early_strands_nobody) {
  tess_array *x = vector(8);
  for (int i = 0; i < 2 && !is_last(); i++) {
    assert_shows(!tess_exp(x), "tess_exp(", "tess_finalize()");
  }
  const tess_status status = tess_finalize(TESS_TAKE(checked));
  if (is_last()) {
    assert_shows(status, "tess_exp(", "tess_finalize()");
  } else {
    assert_ok(status);
  }
}

SUITE_MAIN
