/* Telling all ranks alike that it is time to save and stop. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <tessera/manager.h>
#include <time.h>

#include "array/check.h"
#include "core/clock.h"
#include "core/memory.h"
#include "core/options.h"
#include "manager/manager.h"
#include "runtime/group.h"

static const double DEFAULT_MARGIN = 10, LATEST_TIME = 1e12;

/* A second Ctrl-C ends the process. SLURM sends SIGTERM twice, and means no more by the second. */
static const struct {
  int number, flags;
  const char *name;
} SIGNALS[] = {{SIGUSR1, 0, "SIGUSR1"},
               {SIGTERM, 0, "SIGTERM"},
               {SIGINT, (int)SA_RESETHAND, "SIGINT"},
               {SIGHUP, 0, "SIGHUP"}};

/* What a rank can report: a place in SIGNALS, or one of these. */
enum { DEADLINE = TESS_COUNT(SIGNALS), NO_CAUSE };

static atomic_int caught = NO_CAUSE;

static void note_signal(int number) {
  for (int i = 0; i < TESS_COUNT(SIGNALS); i++) {
    if (SIGNALS[i].number == number) caught = i;
  }
}

void tess_catch_stop_signals(void) {
  for (int i = 0; i < TESS_COUNT(SIGNALS); i++) {
    struct sigaction before;
    sigaction(SIGNALS[i].number, NULL, &before);
    if (SIGNALS[i].number == SIGHUP && before.sa_handler != SIG_DFL) continue; /* as under nohup */
    const struct sigaction action = {.sa_handler = note_signal,
                                     .sa_flags = SA_RESTART | SIGNALS[i].flags};
    sigaction(SIGNALS[i].number, &action, NULL);
  }
}

struct tess_preemption {
  tess_handle handle;
  double deadline; /* by tess_seconds, less the margin; 0 for none */
  double last_poll, longest_gap;
  char reason[64];
};

/* From now on the steady clock counts, so that setting the date moves nothing. */
static tess_status find_deadline(tess_preemption_options options, double *deadline) {
  if (!(options.time_limit >= 0 && options.margin >= 0)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a time limit (%g) and its margin (%g) must be 0 or more",
                     options.time_limit, options.margin);
  }
  double left = options.time_limit;
  if (left == 0) {
    double end = 0;
    TESS_TRY(tess_setting_real("SLURM_JOB_END_TIME", LATEST_TIME, &end));
    if (end == 0) return TESS_OK;
    left = end - (double)time(NULL);
  }
  *deadline = tess_seconds() + left - (options.margin > 0 ? options.margin : DEFAULT_MARGIN);
  return TESS_OK;
}

tess_preemption *tess_preemption_create(tess_context *ctx, const tess_preemption_options *given) {
  TESS_TRY_HANDLE(tess_context_check(ctx));
  TESS_ENTER_HANDLE(ctx);
  TESS_TRY_HANDLE(tess_scope_run_on_all(ctx));
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, NULL));
  tess_preemption_options options;
  TESS_TRY_HANDLE(TESS_READ_OPTIONS(tess_preemption_options, &options, given));
  double deadline = 0;
  TESS_TRY_HANDLE(tess_comm_agree(ctx->comm, find_deadline(options, &deadline)));
  tess_preemption *preemption = TESS_NEW(tess_preemption, 1);
  *preemption = (tess_preemption){
      .handle = tess_handle_make(free), .deadline = deadline, .last_poll = tess_seconds()};
  return TESS_YIELD(tess_scope_adopt(ctx, preemption));
}

/* Carrying on means one more step, and then perhaps the end of a background save and a new one. */
static bool is_too_late_to_carry_on(tess_preemption *preemption) {
  const double now = tess_seconds(), gap = now - preemption->last_poll;
  preemption->last_poll = now;
  if (gap > preemption->longest_gap) preemption->longest_gap = gap;
  const double longest_save = *tess_longest_save(preemption->handle.context);
  const double needed = preemption->longest_gap + 2 * longest_save;
  return preemption->deadline != 0 && now + needed >= preemption->deadline;
}

tess_status tess_preemption_poll(tess_preemption *preemption, const char **reason) {
  if (!preemption || !reason) return tess_passed_null();
  tess_context *ctx = preemption->handle.context;
  TESS_ENTER(ctx);
  TESS_TRY(tess_scope_run_on_all(ctx));
  TESS_TRY(TESS_CHECK_CALL(ctx, NULL));
  int cause = caught;
  if (is_too_late_to_carry_on(preemption) && cause == NO_CAUSE) cause = DEADLINE;
  int64_t first = (int64_t)cause * ctx->rank_count + ctx->rank;
  tess_comm_all_reduce(ctx->comm, &first, 1, TESS_MIN);
  cause = (int)(first / ctx->rank_count);
  if (cause < DEADLINE) {
    snprintf(preemption->reason, sizeof preemption->reason, "%s reached rank %d",
             SIGNALS[cause].name, (int)(first % ctx->rank_count));
  }
  *reason = cause < DEADLINE ? preemption->reason : cause == DEADLINE ? "time is nearly up" : NULL;
  return TESS_OK;
}
