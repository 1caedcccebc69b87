/* What a run tells its user: a progress line, and the --metrics file. The first rank writes. */
#ifndef GPT_PROGRESS_H
#define GPT_PROGRESS_H

#include <tessera/tessera.h>

#include "flags.h"

typedef struct gpt_progress {
  tess_context *ctx;
  const gpt_flags *flags;
  FILE *metrics;
  bool redraws;   /* the line, on a terminal */
  bool line_open; /* the cursor is still on it */
  bool has_shown;
  int64_t step, shown_step;
  double loss, step_seconds;
  double step_time, shown_time;
} gpt_progress;

/* Collective. */
tess_status gpt_progress_open(gpt_progress *progress, tess_context *ctx, const gpt_flags *flags);

/* Local. Starts the clock, with `step` steps done. */
void gpt_progress_start(gpt_progress *progress, int64_t step);

/* Local. Stops the step's clock. */
void gpt_progress_step(gpt_progress *progress, int64_t step, double loss);

/* Collective. Appends that step to the metrics, with `eval_loss` unless it is NULL, and starts the
 * next one's clock. */
tess_status gpt_progress_record(gpt_progress *progress, const double *eval_loss);

/* Local. A line that stays. */
void gpt_progress_say(gpt_progress *progress, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Local. It may be all zeros. */
void gpt_progress_close(gpt_progress *progress);

#endif
