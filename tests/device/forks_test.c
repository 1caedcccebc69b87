/* What a forked child can do to its parent's arrays: nothing. */
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/suite.h"

/* More than a first segment holds, so each array has one of its own. */
enum { COUNT_PER_RANK = 3 << 20 };

static tess_array *sevens(void) {
  const tess_shape shape = TESS_SHAPE((int64_t)COUNT_PER_RANK * ranks);
  return tess_full(ctx, TESS_I32, shape, 7, tess_sharding_split(ctx, 0));
}

static int32_t *values_of(tess_array *array) {
  tess_tile tile = {0};
  assert_ok(tess_array_tile_mutable(array, &tile));
  return tile.data;
}

static bool succeeded(pid_t child) {
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool holds_in_child(bool (*test)(tess_array *array), tess_array *array) {
  const pid_t child = fork();
  if (child == 0) _exit(!test(array));
  return succeeded(child);
}

static void assert_unchanged(tess_array *array) {
  assert_close(item_of(tess_sum(array, TESS_ALL_AXES)), 7.0 * COUNT_PER_RANK * ranks, 0);
}

static bool sees_ones(tess_array *array) { return values_of(array)[COUNT_PER_RANK - 1] == 1; }

static bool reads_and_overwrites(tess_array *array) {
  int32_t *values = values_of(array);
  for (int i = 0; i < COUNT_PER_RANK; i++) {
    if (values[i] != 7) return false;
    values[i] = 1;
  }
  return holds_in_child(sees_ones, array);
}

TEST(a_child_reads_the_values_and_keeps_its_writes_to_itself) {
  tess_array *array = sevens();
  assert_true(holds_in_child(reads_and_overwrites, array));
  assert_unchanged(array);
}

static bool releases_and_allocates(tess_array *array) {
  tess_release(array);
  return tess_trim(ctx) == TESS_OK && values_of(sevens())[0] == 7;
}

TEST(a_child_frees_only_its_own_memory) {
  assert_ok(tess_trim(ctx));
  tess_array *array = sevens();
  assert_true(holds_in_child(releases_and_allocates, array));
  assert_unchanged(array);
}

static bool runs_out_of_memory(tess_array *array) {
  return tess_zeros(ctx, TESS_U8, TESS_SHAPE(INT64_C(1) << 50), tess_array_sharding(array));
}

TEST(a_fault_in_a_child_ends_only_the_child) {
  tess_array *array = sevens();
  assert_false(holds_in_child(runs_out_of_memory, array));
  assert_unchanged(array);
}

static bool executes(tess_array *array) {
  (void)array;
  execlp("true", "true", (char *)NULL);
  return false;
}

TEST(the_ranks_still_share_their_memory_after_children_have_run_programs) {
  tess_array *array = sevens();
  assert_true(holds_in_child(executes, array));
  pid_t child = 0;
  assert_int_equal(posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ), 0);
  assert_true(succeeded(child));
  values_of(array)[0] = 8;
  tess_array *last = tess_reshard(array, tess_sharding_single(ctx, ranks - 1));
  assert_close(item_of(tess_sum(last, TESS_ALL_AXES)), (7.0 * COUNT_PER_RANK + 1) * ranks, 0);
}

SUITE_MAIN
