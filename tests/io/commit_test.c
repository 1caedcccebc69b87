/* Saves that commit themselves, and saves whose write and commit are separate calls. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/memory.h"
#include "io/failing_disk.h"
#include "io/files.h"

#define SHAPE TESS_SHAPE(1001, 1024)
#define SAVE(...) TESS_OPTIONS(tess_save_options, __VA_ARGS__)
#define BY_ITSELF(...) SAVE(.self_commit = 1, .on_end = note_end, __VA_ARGS__)

/* Far longer than any save here takes. It turns a hang into a failure. */
enum { PATIENCE_MS = 120000 };

static tess_array *rows, *columns;

static tess_state *state_at(uint64_t seed) {
  rows = patterned(TESS_F32, SHAPE, seed, tess_sharding_split(ctx, 0));
  columns = patterned(TESS_F32, SHAPE, seed + 1, tess_sharding_split(ctx, 1));
  return state_of("rows", rows, "columns", columns, NULL);
}

static void assert_holds(const char *path, uint64_t seed) {
  assert_ok(tess_barrier(ctx));
  tess_file *file = tess_file_open(ctx, path, NULL);
  assert_ok(tess_file_verify(file, NULL, NULL));
  assert_patterned(tess_file_load(file, "rows", tess_sharding_split(ctx, 0)), seed);
  assert_patterned(tess_file_load(file, "columns", tess_sharding_split(ctx, 0)), seed + 1);
}

typedef struct ending {
  _Atomic int calls;
  tess_status status;
  char message[256];
} ending;

static void note_end(tess_status status, const char *message, void *argument) {
  ending *end = argument;
  end->status = status;
  snprintf(end->message, sizeof end->message, "%s", message);
  end->calls++;
}

static void sleep_until(const _Atomic int *flag) {
  for (int waited = 0; !*flag && waited < PATIENCE_MS; waited++) usleep(1000);
}

static tess_status wait_at_gate(void *is_open) {
  sleep_until(is_open);
  return TESS_OK;
}

TEST(a_save_commits_itself_while_the_program_sleeps) {
  const char *path = path_of("asleep.h5");
  tess_state *state = state_at(1);
  ending end = {0};
  assert_ok(tess_save_begin(state, path, BY_ITSELF(.end_argument = &end, .staging_bytes = MIB)));
  sleep_until(&end.calls);
  assert_true(end.calls == 1 && end.status == TESS_OK && access(path, F_OK) == 0);
  assert_holds(path, 1);
  bool done = false;
  assert_ok(tess_save_poll(state, &done));
  assert_true(done && end.calls == 1);
}

TEST(the_program_may_change_the_arrays_and_run_collectives_meanwhile) {
  const char *path = path_of("busy.h5");
  tess_state *state = state_at(1);
  tess_array *later = patterned(TESS_F32, SHAPE, 9, tess_sharding_split(ctx, 1));
  _Atomic int gate = false;
  assert_ok(tess_save_begin(
      state, path,
      SAVE(.self_commit = 1, .before_commit = wait_at_gate, .commit_argument = (void *)&gate)));
  int steps = 0;
  for (bool done = false; !done; gate = ++steps >= 3) {
    assert_ok(tess_reshard_into(rows, later));
    assert_ok(tess_reshard_into(columns, rows));
    assert_ok(tess_save_poll(state, &done));
    assert_int_equal(total_over_ranks(done), done ? ranks : 0);
  }
  assert_true(steps > 3);
  assert_holds(path, 1);
  assert_patterned(columns, 9);
}

TEST(the_caller_s_memory_may_change_once_such_a_save_has_begun) {
  TESS_AUTO_FREE char *path = tess_format("%s", path_of("bytes.h5"));
  TESS_AUTO_FREE void *expected = pattern_of(TESS_U8, 5 * MIB, 1);
  TESS_AUTO_FREE void *data = pattern_of(TESS_U8, 5 * MIB, 1);
  tess_bytes bytes = {data, 5 * MIB};
  tess_state *state = tess_state_create(ctx);
  if (rank == ranks - 1) assert_ok(tess_state_add_bytes(state, "blob", &bytes));
  assert_ok(tess_save_begin(state, path, SAVE(.self_commit = 1)));
  memset(data, 0, 5 * MIB);
  assert_ok(tess_save_wait(state));
  assert_ok(tess_file_read_box(tess_file_open(ctx, path, NULL), 0, NULL, data));
  assert_int_equal(memcmp(data, expected, 5 * MIB), 0);
}

TEST(saves_commit_in_the_order_that_they_began_however_the_ranks_wait) {
  const char *path = path_of("ordered.h5");
  tess_state *states[] = {state_at(1), state_at(3), state_at(5)};
  _Atomic int gate = false;
  for (int i = 0; i < COUNT(states); i++) {
    assert_ok(tess_save_begin(states[i], path,
                              SAVE(.self_commit = 1, .commit_argument = (void *)&gate,
                                   .before_commit = i == 0 ? wait_at_gate : NULL)));
  }
  assert_ok(tess_save(state_at(7), path_of("between.h5"), NULL));
  assert_int_equal(count_files("ordered.h5"), 0);
  gate = true;
  for (int i = 0; i < COUNT(states); i++) assert_ok(tess_save_wait(states[(i + rank + 1) % 3]));
  assert_holds(path, 5);
  assert_int_equal(count_files("ordered*"), 1);
}

TEST(releasing_the_state_commits_and_needs_no_other_rank_to_release) {
  for (int first = 0; first < ranks; first++) {
    const char *path = path_of("released.h5");
    tess_state *state = state_at(first);
    assert_ok(tess_save_begin(state, path, SAVE(.self_commit = 1)));
    if (rank == first) tess_release(state);
    assert_holds(path, first);
  }
}

TEST(finalising_commits) {
  const char *path = path_of("finalised.h5");
  if (shrink_job(ranks)) assert_ok(tess_save_begin(state_at(1), path, SAVE(.self_commit = 1)));
  regrow_job();
  assert_holds(path, 1);
}

TEST(a_failure_on_one_rank_reaches_the_next_poll_or_wait_of_all) {
  TESS_AUTO_FREE char *path = tess_format("%s", path_of("failing.h5"));
  assert_ok(tess_save(state_at(1), path, NULL));
  tess_state *state = state_at(3);
  const disk_call calls[] = {DISK_WRITE, DISK_FSYNC, DISK_RENAME};
  for (int i = 0; i < 2 * COUNT(calls); i++) {
    const bool polls = i % 2;
    const int victim = polls && calls[i / 2] != DISK_RENAME ? ranks - 1 : 0;
    ending end = {0};
    disk_fail(rank == victim ? calls[i / 2] : DISK_CALLS, 0, ENOSPC);
    assert_ok(tess_save_begin(state, path, BY_ITSELF(.end_argument = &end)));
    bool done = false;
    if (polls) sleep_until(&end.calls);
    assert_fails(polls ? tess_save_poll(state, &done) : tess_save_wait(state), TESS_ERROR_IO,
                 "No space left");
    assert_true(done == polls && disk_mend() == (rank == victim));
    assert_true(end.calls == 1 && end.status == TESS_ERROR_IO && strstr(end.message, "No space"));
    assert_int_equal(count_files("failing*"), 1);
    assert_holds(path, 1);
  }
  assert_ok(tess_save_begin(state, path, SAVE(.self_commit = 1)));
  assert_ok(tess_save_wait(state));
  assert_holds(path, 3);
}

static tess_status forbid(void *argument) {
  (void)argument;
  return tess_fail(TESS_ERROR_IO, "not today");
}

TEST(a_failure_that_nobody_asks_for_is_a_warning) {
  tess_state *state = state_at(1);
  assert_ok(tess_save_begin(state, path_of("unasked.h5"),
                            SAVE(.self_commit = 1, .before_commit = forbid)));
  capture_warnings();
  tess_release(state);
  assert_int_equal(strstr(captured_warnings(), "not today") != NULL, rank == 0);
  assert_int_equal(count_files("unasked*"), 0);
}

TEST(options_that_could_not_be_kept_are_refused) {
  tess_state *state = state_at(1);
  const char *path = path_of("refused.h5");
  assert_fails(tess_save(state, path, BY_ITSELF()), TESS_ERROR_ARGUMENT, "`on_end` is for");
  if (ranks > 1) {
    assert_fails(tess_save_begin(state, path, SAVE(.self_commit = rank == 0)), TESS_ERROR_ARGUMENT,
                 "self_commit");
  }
  assert_refused(!tess_save_write(state, path_of("refused.safetensors.index.json"), NULL),
                 "no separate commit");
  assert_int_equal(count_files("refused*"), 0);
}

static tess_manager *open_manager(tess_state *state, const tess_save_options *save) {
  int64_t step;
  tess_manager *manager = tess_manager_open(
      state, path_of(""), &step,
      TESS_OPTIONS(tess_manager_options, .keep_last = 1, .background = 1, .save = save));
  assert_made(manager);
  return manager;
}

TEST(a_manager_prunes_only_after_the_commit_and_checks_its_token_before_it) {
  _Atomic int gate = true;
  ending end = {0};
  tess_manager *manager =
      open_manager(state_at(1), BY_ITSELF(.end_argument = &end, .before_commit = wait_at_gate,
                                          .commit_argument = (void *)&gate));
  assert_ok(tess_manager_save(manager, 1));
  assert_ok(tess_manager_wait(manager));
  assert_int_equal(end.calls, 1);

  bool due;
  gate = end.calls = 0;
  assert_ok(tess_manager_save(manager, 2));
  assert_ok(tess_manager_poll(manager, 3, &due));
  assert_true(count_files("step-*1.h5") == 1 && count_files("step-*2.h5") == 0);
  gate = true;
  sleep_until(&end.calls);
  assert_holds(path_of("step-00000002.h5"), 1);
  assert_ok(tess_manager_poll(manager, 4, &due));
  assert_true(tess_manager_durable_step(manager) == 2 && count_files("step-*") == 1);

  /* A newer job takes the folder, and the file that it clears away is then put back. */
  gate = false;
  assert_ok(tess_manager_save(manager, 5));
  glob_t found = {0};
  CHECK(glob(path_of("step-*.partial"), 0, NULL, &found) == 0, "there is no unfinished file");
  if (rank == 0) assert_int_equal(link(found.gl_pathv[0], path_of("spare")), 0);
  assert_ok(tess_barrier(ctx));
  open_manager(state_at(7), NULL);
  if (rank == 0) assert_int_equal(link(path_of("spare"), found.gl_pathv[0]), 0);
  globfree(&found);
  gate = true;
  assert_refused(tess_manager_wait(manager) != TESS_OK, "cannot save step 5");
  assert_true(count_files("step-*") == 1 && count_files("step-*2.h5") == 1);
}

TEST(the_first_rank_commits_alone_what_all_have_written) {
  for (int mpio = 0; mpio <= has_mpi; mpio++) {
    const char *path = path_of("two.h5");
    assert_ok(tess_save(state_at(1), path, NULL));
    const tess_scope scope = tess_scope_open(ctx);
    const int64_t live = counters_now().live_bytes;
    tess_written_save *written =
        tess_save_write(state_at(3), path, SAVE(.engine = mpio ? "mpio" : "direct"));
    assert_ok(tess_keep(written));
    tess_scope_close(scope);
    assert_int_equal(counters_now().live_bytes, live);
    if (rank != 0) {
      assert_fails(tess_save_commit(written), TESS_ERROR_ARGUMENT, "only the first rank");
      tess_release(written);
    }
    assert_holds(path, 1);
    if (rank == 0) {
      disk_history();
      assert_ok(tess_save_commit(written));
      assert_string_equal(disk_history(), "rd");
      assert_fails(tess_save_commit(written), TESS_ERROR_ARGUMENT, "already");
      tess_release(written);
    }
    assert_holds(path, 3);
    assert_int_equal(count_files("two*"), 1);
  }
}

TEST(a_written_save_that_is_released_or_fails_leaves_the_path_as_it_was) {
  TESS_AUTO_FREE char *path = tess_format("%s", path_of("kept.h5"));
  assert_ok(tess_save(state_at(1), path, NULL));
  tess_state *state = state_at(3);
  tess_written_save *written = tess_save_write(state, path, NULL);
  assert_int_equal(count_files("kept*"), 2);
  tess_release(written);
  assert_int_equal(count_files("kept*"), 1);

  written = tess_save_write(state, path, SAVE(.before_commit = forbid));
  if (rank == 0) assert_fails(tess_save_commit(written), TESS_ERROR_IO, "not today");
  assert_int_equal(count_files("kept*"), 1);

  written = tess_save_write(state, path, NULL);
  disk_fail(DISK_FSYNC, 0, EIO);
  if (rank == 0) assert_fails(tess_save_commit(written), TESS_ERROR_IO, "its folder");
  disk_fail(rank == ranks - 1 ? DISK_FSYNC : DISK_CALLS, 0, ENOSPC);
  assert_refused(!tess_save_write(state, path, NULL), "No space left");
  disk_mend();
  assert_int_equal(count_files("kept*"), 1);
  assert_holds(path, 1);
}

int main(int argc, char **argv) {
  setenv("TESSERA_BACKGROUND_LINK", "1", 1);
  return run_suite(argc, argv);
}
