/* Stopping in time. A caught signal is never forgotten, so those tests come last. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "manager/manager.h"

/* Last, since the parameters of the library's inline functions would hide its `ctx` and `rank`. */
#include "harness/test_folder.h"

#define OPTIONS(...) TESS_OPTIONS(tess_preemption_options, __VA_ARGS__)

static const char *poll_of(tess_preemption *preemption) {
  const char *reason = "unset";
  assert_ok(tess_preemption_poll(preemption, &reason));
  return reason ? reason : "none";
}

static const char *first_poll(const tess_preemption_options *options) {
  return poll_of(tess_preemption_create(ctx, options));
}

static void end_job_in(long seconds) {
  char text[32];
  snprintf(text, sizeof text, "%ld", (long)time(NULL) + seconds);
  setenv("SLURM_JOB_END_TIME", text, 1);
}

TEST(no_handler_is_installed_unless_asked_for) {
  unsetenv("SLURM_JOB_END_TIME");
  assert_string_equal(first_poll(NULL), "none");
  struct sigaction action;
  assert_int_equal(sigaction(SIGTERM, NULL, &action), 0); /* MPICH catches SIGUSR1 itself */
  assert_true(action.sa_handler == SIG_DFL);
}

TEST(a_time_limit_stops_the_job_a_margin_early) {
  assert_string_equal(first_poll(OPTIONS(.time_limit = 1e6)), "none");
  assert_string_equal(first_poll(OPTIONS(.time_limit = 9)), "time is nearly up");
  assert_string_equal(first_poll(OPTIONS(.time_limit = 1e6, .margin = 1e6)), "time is nearly up");
}

TEST(slurms_end_time_at_any_rank_counts_unless_a_limit_is_given) {
  end_job_in(1000000);
  assert_string_equal(first_poll(NULL), "none");
  if (rank == ranks - 1) end_job_in(-5);
  assert_string_equal(first_poll(NULL), "time is nearly up");
  assert_string_equal(first_poll(OPTIONS(.time_limit = 1e6)), "none");
  if (rank == ranks - 1) setenv("SLURM_JOB_END_TIME", "tomorrow", 1);
  assert_refused(!tess_preemption_create(ctx, NULL), "tomorrow");
  unsetenv("SLURM_JOB_END_TIME");
  assert_refused(!tess_preemption_create(ctx, OPTIONS(.time_limit = -1)), "time limit (-1)");
}

TEST(time_is_left_for_another_step_as_long_as_the_longest) {
  tess_preemption *preemption =
      tess_preemption_create(ctx, OPTIONS(.time_limit = 100.2, .margin = 100));
  usleep(110000);
  assert_string_equal(poll_of(preemption), "time is nearly up");
}

static tess_status dawdle(void *argument) {
  (void)argument;
  usleep(50000);
  return TESS_OK;
}

TEST(time_is_left_for_two_saves_as_long_as_the_longest) {
  for (int background = 0; background <= 1; background++) {
    *tess_longest_save(ctx) = 0;
    int64_t step = 0;
    const tess_save_options *slow = TESS_OPTIONS(tess_save_options, .before_commit = dawdle);
    tess_manager *manager = tess_manager_open(
        tess_state_create(ctx), new_folder(), &step,
        TESS_OPTIONS(tess_manager_options, .background = background, .save = slow));
    assert_ok(tess_manager_save(manager, 1));
    assert_ok(tess_manager_wait(manager));
    assert_true(rank != 0 || *tess_longest_save(ctx) >= 0.05);
  }
  *tess_longest_save(ctx) = 5000;
  assert_string_equal(first_poll(OPTIONS(.time_limit = 14000)), "none");
  assert_string_equal(first_poll(OPTIONS(.time_limit = 10000)), "time is nearly up");
}

TEST(a_signal_at_one_rank_stops_them_all) {
  tess_catch_stop_signals();
  tess_preemption *preemption = tess_preemption_create(ctx, NULL);
  assert_string_equal(poll_of(preemption), "none");
  const int numbers[] = {SIGINT, SIGTERM, SIGTERM, SIGUSR1};
  for (int i = 0; i < 4; i++) {
    if (rank == ranks - 1) raise(numbers[i]);
    char expected[64];
    snprintf(expected, sizeof expected, "SIG%s reached rank %d", sigabbrev_np(numbers[i]),
             ranks - 1);
    assert_string_equal(poll_of(preemption), expected);
    assert_string_equal(poll_of(preemption), expected);
  }
  struct sigaction action;
  assert_int_equal(sigaction(SIGINT, NULL, &action), 0);
  assert_int_equal(action.sa_handler == SIG_DFL, rank == ranks - 1);
}

SUITE_MAIN
