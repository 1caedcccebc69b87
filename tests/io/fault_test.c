/* A disk that fails on one rank. In all of these tests the file system has no locks. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "io/failing_disk.h"
#include "io/files.h"
#include "runtime/context.h"

/* The state has six chunks. In a save two neighbours fall to one rank, and share a request. */
enum { WRITES = 5, READS = 6 };

static int64_t counter;

static tess_state *state_at(int step) {
  tess_array *rows = patterned(TESS_U8, TESS_SHAPE(3, 750001), step, tess_sharding_split(ctx, 0));
  tess_array *columns =
      patterned(TESS_U8, TESS_SHAPE(1100, 1000), step, tess_sharding_split(ctx, 1));
  tess_state *state = state_of("rows", rows, "columns", columns, NULL);
  assert_ok(tess_state_add_integer(state, "counter", &counter));
  return state;
}

static void assert_holds_step(const char *path, int step) {
  const tess_scope scope = tess_scope_open(ctx);
  tess_file *file = tess_file_open(ctx, path, NULL);
  assert_ok(tess_file_verify(file, NULL, NULL));
  assert_patterned(tess_file_load(file, "columns", tess_sharding_split(ctx, 0)), step);
  tess_scope_close(scope);
}

static bool on_any_rank(bool mine) {
  int64_t any = mine;
  tess_comm_all_reduce(ctx->comm, &any, 1, TESS_MAX);
  return any;
}

static tess_status save_blocking(tess_state *state, const char *path) {
  return tess_save(state, path, NULL);
}

static tess_status save_polling(tess_state *state, const char *path) {
  tess_status status = tess_save_begin(state, path, NULL);
  for (bool done = false; status == TESS_OK && !done;) status = tess_save_poll(state, &done);
  return status;
}

static tess_status save_by_mpio(tess_state *state, const char *path) {
  return tess_save(state, path, TESS_OPTIONS(tess_save_options, .engine = "mpio"));
}

/* Fails the first such call, then the second, and so on until a save gets through. Each time the
 * path still holds the last step. Gives how many it failed. */
static int fail_in_turn(tess_status (*save)(tess_state *, const char *), disk_call call,
                        int victim) {
  const tess_scope scope = tess_scope_open(ctx);
  TESS_AUTO_FREE char *path = tess_format("%s", path_of("latest.h5"));
  assert_ok(tess_save(state_at(1), path, NULL));
  tess_state *next = state_at(2);
  int passes = 0;
  for (;; passes++) {
    disk_fail(rank == victim ? call : DISK_CALLS, passes, ENOSPC);
    const tess_status status = save(next, path);
    if (!on_any_rank(disk_mend())) {
      assert_ok(status);
      break;
    }
    assert_fails(status, TESS_ERROR_IO, call == DISK_MPIO_WRITE ? "MPI-IO" : "No space left");
    TESS_AUTO_FREE char *who = tess_format("rank %d", victim);
    if (ranks > 1 && call != DISK_MPIO_WRITE) assert_refused(true, who);
    assert_holds_step(path, 1);
    assert_int_equal(count_files("latest*"), 1);
  }
  assert_holds_step(path, 2);
  assert_int_equal(count_files("latest*"), 1);
  tess_scope_close(scope);
  return passes;
}

static void fail_every_call(tess_status (*save)(tess_state *, const char *), bool bypasses) {
  if (bypasses) need_uncached_files();
  setenv("TESSERA_IO_CACHE", bypasses ? "bypass" : "use", 1);
  int writes = 0;
  for (int victim = 0; victim < ranks; victim++) {
    writes += fail_in_turn(save, DISK_WRITE, victim);
    assert_int_equal(fail_in_turn(save, DISK_FSYNC, victim), victim == 0 ? 2 : 1);
  }
  /* With the head and, past the cache, the part of a line that each array ends in. */
  assert_int_equal(writes, WRITES + 1 + 2 * bypasses);
  assert_int_equal(fail_in_turn(save, DISK_RENAME, 0), 1);
  assert_int_equal(fail_in_turn(save, DISK_RESIZE, 0), 1 + bypasses);
  unsetenv("TESSERA_IO_CACHE");
}

TEST(each_failed_call_of_a_save_is_reported_and_costs_nothing) {
  fail_every_call(save_blocking, false);
}

TEST(so_is_each_of_a_background_save) { fail_every_call(save_polling, false); }

TEST(so_is_each_that_bypasses_the_cache) {
  fail_every_call(save_blocking, true);
  fail_every_call(save_polling, true);
}

TEST(the_mpio_engine_finds_a_full_disk_before_hdf5_does) {
  if (!has_mpi) skip();
  assert_int_equal(fail_in_turn(save_by_mpio, DISK_RESIZE, 0), 2);
  assert_int_equal(fail_in_turn(save_by_mpio, DISK_RENAME, 0), 1);
}

TEST(the_mpio_engine_notices_a_write_that_mpi_lost) {
  if (!has_mpi) skip();
  assert_true(fail_in_turn(save_by_mpio, DISK_MPIO_WRITE, ranks - 1) > 0);
}

TEST(a_new_step_that_is_not_durable_does_not_appear) {
  disk_fail(rank == 0 ? DISK_FSYNC : DISK_CALLS, 1, EIO);
  assert_fails(tess_save(state_at(1), path_of("new.h5"), NULL), TESS_ERROR_IO, "its folder");
  disk_mend();
  assert_int_equal(count_files("new*"), 0);
}

TEST(the_data_is_synced_before_the_rename_and_the_folder_after_it) {
  tess_state *state = state_at(1);
  disk_history();
  assert_ok(tess_save(state, path_of("ordered.h5"), NULL));
  assert_string_equal(disk_history(), rank == 0 ? "wfrd" : "wf");
}

TEST(short_and_interrupted_calls_lose_nothing) {
  disk_stutter(true);
  assert_ok(tess_save(state_at(3), path_of("stutter.h5"), NULL));
  assert_holds_step(path_of("stutter.h5"), 3);
  disk_stutter(false);
}

TEST(a_disk_that_refuses_uncached_calls_is_used_through_the_cache) {
  need_uncached_files();
  setenv("TESSERA_IO_CACHE", "bypass", 1);
  disk_refuse_uncached(true);
  assert_ok(tess_save(state_at(4), path_of("cached.h5"), NULL));
  assert_holds_step(path_of("cached.h5"), 4);
  assert_true(disk_refuse_uncached(false) > 0);
  unsetenv("TESSERA_IO_CACHE");
}

TEST(a_failed_read_is_not_taken_for_damage) {
  tess_state *state = state_at(1);
  assert_ok(tess_save(state, path_of("read.h5"), NULL));
  int failures = 0;
  for (int victim = 0; victim < ranks; victim++) {
    for (int passes = 0;; passes++, failures++) {
      disk_fail(rank == victim ? DISK_READ : DISK_CALLS, passes, EIO);
      const tess_status status = tess_restore(state, path_of("read.h5"), NULL);
      if (!on_any_rank(disk_mend())) {
        assert_ok(status);
        break;
      }
      assert_fails(status, TESS_ERROR_IO, "Input/output error");
    }
  }
  assert_int_equal(failures, READS + ranks + 1); /* with the headers and the head */
}

static void count_damage(const tess_damage *damage, void *count) {
  (void)damage;
  ++*(int *)count;
}

TEST(a_salvage_tries_the_chunks_of_a_failed_request_one_by_one) {
  tess_array *x = patterned(TESS_U8, TESS_SHAPE(3 * MIB), 5, tess_sharding_single(ctx, 0));
  tess_state *state = state_of("x", x, NULL);
  const char *path = path_of("salvaged.h5");
  assert_ok(tess_save(state, path, NULL));
  tess_file *file = tess_file_open(ctx, path, NULL);
  int damaged = 0;
  disk_fail(rank == 0 ? DISK_READ : DISK_CALLS, 0, EIO);
  assert_ok(
      tess_file_restore(file, state,
                        TESS_OPTIONS(tess_restore_options, .salvage = 1, .on_damage = count_damage,
                                     .damage_argument = &damaged)));
  assert_true(on_any_rank(disk_mend()));
  assert_int_equal(damaged, 0);
  assert_patterned(x, 5);
}

TEST(memory_that_begins_off_a_sector_is_saved_past_the_cache) {
  need_uncached_files();
  tess_array *x = patterned(TESS_U8, TESS_SHAPE(9 * MIB + 7), 6, tess_sharding_split(ctx, 0));
  const char *path = path_of("off-sector.h5");
  assert_ok(tess_save(state_of("x", x, NULL), path,
                      TESS_OPTIONS(tess_save_options, .cache = "bypass", .layout = "owner")));
  assert_patterned(tess_load(ctx, path, "x", tess_sharding_split(ctx, 0)), 6);
}

TEST(a_limit_on_file_sizes_is_an_error_and_not_a_signal) {
  tess_state *state = state_at(1);
  struct rlimit before;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, before.rlim_max}), 0);
  const tess_status status = tess_save(state, path_of("limited.h5"), NULL);
  assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
  assert_fails(status, TESS_ERROR_IO, "ulimit -f");
}

/* On NFS, that makes a write to part of a page undo another node's write to the rest. */
TEST(no_rank_writes_through_a_descriptor_that_can_read) {
  const int before = disk_readable_writes();
  assert_ok(tess_save(state_at(1), path_of("shared-pages.safetensors"), NULL));
  assert_int_equal(disk_readable_writes(), before);
}

SUITE_MAIN
