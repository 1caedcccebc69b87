/* Saves that go on while the program does. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/memory.h"
#include "io/files.h"

#define SHAPE TESS_SHAPE(1001, 1024)

static tess_array *split(uint64_t seed, int axis) {
  return patterned(TESS_F32, SHAPE, seed, tess_sharding_split(ctx, axis));
}

static void assert_saved(const char *path, const char *name, uint64_t seed) {
  assert_patterned(tess_load(ctx, path, name, tess_sharding_split(ctx, 0)), seed);
}

TEST(polls_alone_commit_what_was_there_at_the_start) {
  const char *path = path_of("polled.h5");
  tess_array *rows = split(1, 0);
  tess_array *columns = split(2, 1);
  tess_array *later = split(3, 1);
  int64_t count = 5;
  tess_state *state = state_of("rows", rows, "columns", columns, NULL);
  assert_ok(tess_state_add_integer(state, "count", &count));
  assert_ok(tess_save_begin(state, path, TESS_OPTIONS(tess_save_options, .staging_bytes = MIB)));
  assert_int_equal(access(path, F_OK), -1);
  for (bool done = false; !done; count++) {
    assert_ok(tess_reshard_into(rows, later));
    assert_ok(tess_reshard_into(columns, rows));
    assert_ok(tess_save_poll(state, &done));
  }
  assert_saved(path, "rows", 1);
  assert_saved(path, "columns", 2);
  assert_patterned(columns, 3);
  assert_ok(tess_restore(state, path, NULL));
  assert_int_equal(count, 5);
}

TEST(a_wait_finishes_a_save_after_any_number_of_polls) {
  tess_state *state = state_of("rows", split(1, 0), "columns", split(2, 1), NULL);
  for (int polls = 0; polls < 12; polls += 1 + polls / 3) {
    const char *path = path_of("waited.h5");
    assert_ok(tess_save_begin(
        state, path, TESS_OPTIONS(tess_save_options, .step = polls, .staging_bytes = 2 * MIB)));
    bool done = false;
    for (int i = 0; i < polls && usleep(5000) == 0; i++) assert_ok(tess_save_poll(state, &done));
    assert_ok(tess_save_wait(state));
    assert_int_equal(report_of(path).step, polls);
    assert_saved(path, "rows", 1);
    assert_saved(path, "columns", 2);
  }
}

TEST(a_save_cannot_commit_itself_without_a_link_for_its_thread) {
  if (!has_mpi) skip(); /* the suites' sockets have one */
  tess_state *state = state_of("w", split(1, 1), NULL);
  assert_fails(tess_save_begin(state, path_of("alone.h5"),
                               TESS_OPTIONS(tess_save_options, .self_commit = 1)),
               TESS_ERROR_UNSUPPORTED, "TESSERA_BACKGROUND_LINK");
  assert_int_equal(count_files("alone*"), 0);
  assert_ok(tess_save(state, path_of("alone.h5"), NULL));
}

TEST(beginning_copies_nothing_that_the_library_owns) {
  tess_state *state = state_of("w", split(1, 1), NULL);
  const tess_counters before = counters_now();
  assert_ok(tess_save_begin(state, path_of("free.h5"), NULL));
  assert_int_equal(counters_now().live_bytes, before.live_bytes);
  assert_int_equal(counters_now().sent_bytes, before.sent_bytes);
  assert_ok(tess_save_wait(state));
}

TEST(the_caller_s_own_memory_is_copied_at_once) {
  const tess_shape shape = TESS_SHAPE(3, MIB);
  TESS_AUTO_FREE void *memory = pattern_of(TESS_U8, 3 * MIB, 1);
  tess_array *wrapped = tess_from_tile(ctx, TESS_U8, shape, memory, tess_sharding_single(ctx, 0),
                                       TESS_OPTIONS(tess_tile_options, .wrap = 1));
  tess_state *state = state_of("w", wrapped, NULL);
  assert_ok(tess_save_begin(state, path_of("wrapped.h5"), NULL));
  memset(memory, 0, 3 * MIB);
  assert_ok(tess_save_wait(state));
  assert_saved(path_of("wrapped.h5"), "w", 1);
}

TEST(a_state_has_one_save_at_a_time_and_releasing_it_leaves_nothing) {
  const char *path = path_of("abandoned.h5");
  tess_state *state = state_of("w", split(1, 1), NULL);
  bool done = false;
  assert_ok(tess_save_poll(state, &done));
  assert_true(done);
  assert_fails(tess_save_begin(state, path, TESS_OPTIONS(tess_save_options, .engine = "mpio")),
               TESS_ERROR_UNSUPPORTED, "no background saves");
  assert_ok(tess_save_begin(state, path, NULL));
  assert_fails(tess_save(state, path, NULL), TESS_ERROR_ARGUMENT, "tess_save_wait");
  assert_ok(tess_save_poll(state, &done));
  assert_false(done);
  tess_release(state);
  assert_int_equal(count_files("abandoned*"), 0);
}

static tess_status object(void *calls) {
  ++*(int *)calls;
  return tess_fail(TESS_ERROR_IO, "another job owns the folder");
}

TEST(the_caller_may_stop_a_commit) {
  const char *path = path_of("stopped.h5");
  assert_ok(tess_save(state_of("w", split(1, 0), NULL), path, NULL));
  tess_state *state = state_of("w", split(2, 0), NULL);
  int calls = 0;
  const tess_save_options *options =
      TESS_OPTIONS(tess_save_options, .before_commit = object, .commit_argument = &calls);
  assert_fails(tess_save(state, path, options), TESS_ERROR_IO, "another job");
  assert_ok(tess_save_begin(state, path, options));
  assert_fails(tess_save_wait(state), TESS_ERROR_IO, "another job");
  assert_int_equal(calls, rank == 0 ? 2 : 0);
  assert_saved(path, "w", 1);
  assert_int_equal(count_files("stopped*"), 1);
}

static int64_t resident_bytes(void) {
  char line[128] = "";
  FILE *statm = fopen("/proc/self/statm", "r");
  CHECK(statm && fgets(line, sizeof line, statm) && fclose(statm) == 0, "no /proc/self/statm");
  return strtoll(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

TEST(fifty_saves_leave_memory_flat) {
  const tess_shape shape = TESS_SHAPE(2048, 1024);
  tess_array *array = patterned(TESS_F32, shape, 1, tess_sharding_split(ctx, 1));
  tess_array *update = patterned(TESS_F32, shape, 2, tess_sharding_split(ctx, 0));
  tess_state *state = state_of("w", array, NULL);
  int64_t pool = 0;
  int64_t resident = 0;
  for (int step = 0; step < 50; step++) {
    assert_ok(tess_save_begin(state, path_of("flat.h5"), NULL));
    assert_ok(tess_reshard_into(array, update));
    assert_ok(tess_save_wait(state));
    if (step != 9) continue;
    pool = counters_now().pool_bytes;
    resident = resident_bytes();
  }
  assert_int_equal(counters_now().pool_bytes, pool);
  CHECK(resident_bytes() - resident < 16 * MIB, "40 saves of 8 MiB took %lld KiB more",
        (long long)(resident_bytes() - resident) / 1024);
}

SUITE_MAIN
