/* Fails the allocations of a training step, a save, a restore and a resume in turn. Each must end
 * in success with the right result, an error, or the fault of running out of memory, and leave a
 * sound folder. The one other ending allowed is a crash of HDF5's, after an allocation of its own.
 *
 * A fault ends the process, so on one rank each trial is a fork, which saves starting MPI again.
 * That run writes the sites whose failure was survived to the file SURVIVED_SITES. Only those could
 * part ranks and hang them, so a run on several ranks fails them again on each rank, without
 * forking.
 *
 * By default each site fails once, where a site is a call and its next two callers in Tessera. With
 * EVERY_ALLOCATION=1 the run on one rank fails every allocation, which takes many minutes: start
 * it by hand, with the environment that `ctest -V` shows. */
#include <hdf5.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness/test_folder.h"
#include "io/allocation_job.h"
#include "io/failing_memory.h"

enum { MOST_SITES = 1 << 14, MOST_SECONDS = 100 };

typedef enum ending { SUCCEEDED, REFUSED, FAULTED, CRASHED_IN_HDF5, ENDINGS } ending;
enum { FIRST_EXIT_STATUS = 40 }; /* plus the ending */

typedef struct site_list {
  uint64_t sites[MOST_SITES];
  int count;
} site_list;

/* Shared with the forks. */
static struct {
  site_list failed;
  allocation last;
  bool struck;
} * trials;

static site_list survived;
static int64_t passes; /* for EVERY_ALLOCATION */

static bool has(const site_list *list, uint64_t site) {
  for (int i = 0; i < list->count; i++) {
    if (list->sites[i] == site) return true;
  }
  return false;
}

static bool strike(const allocation *next) {
  if (!has(&trials->failed, next->site)) {
    if (trials->failed.count == MOST_SITES) abort();
    trials->failed.sites[trials->failed.count++] = next->site;
  }
  trials->last = *next;
  return trials->struck = true;
}

static bool at_a_new_site(const allocation *next) {
  return !has(&trials->failed, next->site) && strike(next);
}

static bool at_a_new_survived_site(const allocation *next) {
  return has(&survived, next->site) && at_a_new_site(next);
}

static bool after_the_passes(const allocation *next) { return passes-- == 0 && strike(next); }

static void report_trial(const activity *doing) {
  const allocation *last = &trials->last;
  fprintf(stderr,
          "in %s, with a failed %s%s from 0x%" PRIxPTR ", 0x%" PRIxPTR " and 0x%" PRIxPTR "\n",
          doing->name, last->call, last->by_hdf5 ? " of HDF5's" : "", last->callers[0],
          last->callers[1], last->callers[2]);
}

/* Any other status would blame the file, and a manager sets a damaged step aside. */
static ending check_ending(const job *self, const activity *doing, tess_status status) {
  if (status == TESS_OK) {
    job_assert_at_step(self, doing->step_after);
    return SUCCEEDED;
  }
  const char *message = tess_last_error();
  const bool names_cause = strstr(message, "memory") || strstr(message, "cannot start a thread") ||
                           (trials->last.by_hdf5 && strstr(message, "HDF5"));
  CHECK(names_cause && (status == TESS_ERROR_IO || status == TESS_ERROR_MEMORY), "status %d: %s",
        status, message);
  return REFUSED;
}

static void end_with_fault(tess_status status, const char *message, void *argument) {
  (void)argument;
  if (status == TESS_ERROR_MEMORY && strstr(message, "out of host memory")) {
    _exit(FIRST_EXIT_STATUS + FAULTED);
  }
  fprintf(stderr, "an unexpected fault: %s\n", message);
  _exit(1);
}

/* HDF5 1.10 calls exit at some failures, and follows NULL at others. */
static void end_abruptly(void) {
  memory_mend();
  const bool excused = trials->struck && trials->last.by_hdf5 && memory_ended_in_hdf5();
  _exit(excused ? FIRST_EXIT_STATUS + CRASHED_IN_HDF5 : 1);
}

static void end_with_crash(int number) {
  (void)number;
  end_abruptly();
}

static void run_in_fork(const char *folder, const activity *doing) {
  alarm(MOST_SECONDS);
  const struct sigaction on_crash = {.sa_handler = end_with_crash};
  sigaction(SIGSEGV, &on_crash, NULL);
  assert_int_equal(atexit(end_abruptly), 0);
  ctx = tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .on_fault = end_with_fault));
  assert_made(ctx);
  job self;
  job_prepare(&self, folder, doing);
  memory_fail(getenv("EVERY_ALLOCATION") ? after_the_passes : at_a_new_site);
  const tess_status status = doing->run(&self);
  memory_mend();
  _exit(FIRST_EXIT_STATUS + (int)check_ending(&self, doing, status));
}

static ending try_in_fork(const activity *doing) {
  const char *folder = new_folder();
  trials->struck = false;
  fflush(NULL);
  const pid_t child = fork();
  if (child == 0) run_in_fork(folder, doing);
  int status = 0;
  assert_int_equal(waitpid(child, &status, 0), child);
  const int end = WIFEXITED(status) ? WEXITSTATUS(status) - FIRST_EXIT_STATUS : -1;
  if (end < 0 || end >= ENDINGS) report_trial(doing);
  CHECK(end >= 0 && end < ENDINGS, "the trial's wait status is 0x%x", status);
  job_assert_folder_sound(folder, doing, end == SUCCEEDED);
  return end;
}

static void begin_trials(void) {
  trials = mmap(NULL, sizeof *trials, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  assert_true(trials != MAP_FAILED);
}

static void sweep_one_rank(void) {
  H5open();
  for (const activity *doing = activities; doing < activities + activity_count; doing++) {
    int endings[ENDINGS] = {0};
    for (passes = 0;; passes++) {
      const ending end = try_in_fork(doing);
      if (!trials->struck) {
        assert_int_equal(end, SUCCEEDED);
        break;
      }
      endings[end]++;
      if (end > REFUSED || trials->last.by_hdf5 || has(&survived, trials->last.site)) continue;
      survived.sites[survived.count++] = trials->last.site;
    }
    printf("%s: %d succeeded, %d errors, %d faults, %d crashes in HDF5\n", doing->name,
           endings[SUCCEEDED], endings[REFUSED], endings[FAULTED], endings[CRASHED_IN_HDF5]);
  }
  assert_in_range(trials->failed.count, 100, MOST_SITES);
}

/* After an error, the same job must be able to do the same thing. */
static int sweep_one_victim(int victim) {
  int count = 0;
  trials->failed.count = 0;
  for (const activity *doing = activities; doing < activities + activity_count; doing++) {
    for (bool struck = true; struck; count += struck) {
      const tess_scope scope = tess_scope_open(ctx);
      job self;
      job_prepare(&self, new_folder(), doing);
      if (rank == victim) memory_fail(at_a_new_survived_site);
      const tess_status status = doing->run(&self);
      struck = memory_mend() && rank == victim;
      assert_int_equal(total_over_ranks(status), (int64_t)status * ranks);
      const ending end = check_ending(&self, doing, status);
      struck = total_over_ranks(struck) > 0;
      job_assert_folder_sound(self.folder, doing, end == SUCCEEDED);
      if (end == REFUSED)
        assert_int_equal(check_ending(&self, doing, doing->run(&self)), SUCCEEDED);
      tess_scope_close(scope);
    }
  }
  return count;
}

TEST(each_failed_allocation_ends_in_an_error_or_a_fault_and_spoils_no_file) {
  const char *path = getenv("SURVIVED_SITES");
  assert_non_null(path);
  begin_trials();
  if (ranks == 1) sweep_one_rank();
  FILE *sites = fopen(path, ranks == 1 ? "w" : "r");
  assert_non_null(sites);
  assert_int_equal(ranks == 1 ? fwrite(&survived, sizeof survived, 1, sites)
                              : fread(&survived, sizeof survived, 1, sites),
                   1);
  assert_int_equal(fclose(sites), 0);
  for (int victim = 0; ranks > 1 && victim < ranks; victim++) {
    const int count = sweep_one_victim(victim);
    printf("rank %d: %d sites\n", victim, count);
    assert_true(count > 0);
  }
}

int main(int argc, char **argv) {
  if (memory_can_fail()) return run_suite(argc, argv);
  puts("skipped: the sanitizer stands in for malloc");
  return 77;
}
