/* Fails the allocations of allocation_job.c in turn, on a context that returns faults. The process
 * lives through all of them. Every rank must come back with success or an error, and be able to
 * finalise, and the folder must be sound. HDF5's own allocations are spared, since it may crash.
 *
 * One site in SITE_STRIDE, by default 1, fails once on each rank. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "harness/test_folder.h"
#include "io/allocation_job.h"
#include "io/failing_memory.h"

enum { MOST_SITES = 1 << 14 };

static uint64_t seen[MOST_SITES];
static int seen_count, stride = 1;

static bool at_a_new_site(const allocation *next) {
  if (next->by_hdf5 || next->site == 0) return false;
  for (int i = 0; i < seen_count; i++) {
    if (seen[i] == next->site) return false;
  }
  if (seen_count == MOST_SITES) abort();
  seen[seen_count++] = next->site;
  return seen_count % stride == 0;
}

typedef enum outcome { SUCCEEDED, REFUSED, STOPPED, OUTCOMES } outcome;

/* A rank that has done its part learns of a peer's fault in its next collective call. */
static outcome run_and_finalise(const activity *doing, const char *folder, bool is_victim,
                                bool *struck) {
  tess_context *suite = ctx;
  ctx = tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .return_faults = 1));
  assert_made(ctx);
  job self;
  job_prepare(&self, folder, doing);
  assert_ok(tess_barrier(suite)); /* or a fault could reach a peer that is still preparing */
  if (is_victim) memory_fail(at_a_new_site);
  const tess_status status = doing->run(&self);
  *struck = memory_mend() && is_victim;
  const char *message = tess_last_error();
  CHECK(status == TESS_OK || strstr(message, "memory") ||
            strstr(message, "cannot start a thread") ||
            (!is_victim && strstr(message, "left after a fault")),
        "in %s, status %d: %s", doing->name, status, message);
  const bool goes_on = tess_barrier(ctx) == TESS_OK;
  if (goes_on && status != TESS_OK) assert_ok(doing->run(&self));
  if (goes_on) job_assert_at_step(&self, doing->step_after);
  assert_ok(tess_finalize(ctx));
  ctx = suite;
  return !goes_on ? STOPPED : status == TESS_OK ? SUCCEEDED : REFUSED;
}

static int sweep(const activity *doing, int victim) {
  int counts[OUTCOMES] = {0};
  for (bool struck = true; struck;) {
    const char *folder = new_folder();
    const outcome end = run_and_finalise(doing, folder, rank == victim, &struck);
    assert_int_equal(total_over_ranks(end), (int64_t)end * ranks);
    struck = total_over_ranks(struck) > 0;
    assert_true(struck || end == SUCCEEDED);
    counts[end] += struck;
    job_assert_folder_sound(folder, doing, end != STOPPED);
  }
  printf("%s, rank %d: %d succeeded, %d errors, %d faults\n", doing->name, victim,
         counts[SUCCEEDED], counts[REFUSED], counts[STOPPED]);
  return counts[STOPPED];
}

TEST(each_failed_allocation_is_a_status_on_every_rank_and_spoils_no_file) {
  const char *given = getenv("SITE_STRIDE");
  if (given) stride = (int)strtol(given, NULL, 10);
  for (int victim = 0; victim < ranks; victim++) {
    int faults = 0;
    for (int i = 0; i < activity_count; i++) faults += sweep(&activities[i], victim);
    assert_true(faults * stride > 100);
  }
}

/* After a fault Tessera does not end MPI, so the program does. */
int main(int argc, char **argv) {
  if (!memory_can_fail()) {
    puts("skipped: the sanitizer stands in for malloc");
    return 77;
  }
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
  const int status = run_suite(argc, argv);
  MPI_Finalize();
  return status;
}
