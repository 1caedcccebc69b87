/* The progress line and the metrics file. */
#include "progress.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Open MPI gives each rank a pseudo-terminal even when the job's output goes to a file, so there
 * it is mpirun's own output that counts. */
static bool on_a_terminal(void) {
  if (!isatty(STDOUT_FILENO)) return false;
  if (!getenv("OMPI_COMM_WORLD_RANK")) return true;
  char link[64], target[64] = "";
  snprintf(link, sizeof link, "/proc/%d/fd/1", (int)getppid());
  if (readlink(link, target, sizeof target - 1) < 0) return false;
  return strstr(target, "/dev/pts/") == target || strstr(target, "/dev/tty") == target;
}

static tess_status cannot_write(const gpt_progress *progress) {
  return tess_fail(TESS_ERROR_IO, "cannot write the metrics file \"%s\": %s",
                   progress->flags->metrics, strerror(errno));
}

tess_status gpt_progress_open(gpt_progress *progress, tess_context *ctx, const gpt_flags *flags) {
  *progress = (gpt_progress){.ctx = ctx, .flags = flags, .redraws = on_a_terminal()};
  tess_status mine = TESS_OK;
  if (flags->metrics && tess_rank(ctx) == 0) {
    progress->metrics = fopen(flags->metrics, "ae");
    if (!progress->metrics) mine = cannot_write(progress);
  }
  return tess_agree(ctx, mine);
}

void gpt_progress_start(gpt_progress *progress, int64_t step) {
  progress->shown_step = step;
  progress->step_time = progress->shown_time = seconds_now();
  progress->has_shown = false;
}

static void end_line(gpt_progress *progress) {
  if (progress->line_open) putchar('\n');
  progress->line_open = false;
  fflush(stdout);
}

/* The first step keeps a line of its own, to compare with the last of the run before. */
static void show(gpt_progress *progress, int64_t step, double loss) {
  const gpt_flags *flags = progress->flags;
  const double elapsed = progress->step_time - progress->shown_time;
  const bool stays = !progress->has_shown || step == flags->steps;
  if (!stays && elapsed < (progress->redraws ? 0.2 : 5)) return;
  const double steps_per_s = (double)(step - progress->shown_step) / elapsed;
  const int64_t left = (int64_t)((double)(flags->steps - step) / steps_per_s);
  printf("%sstep %" PRId64 "/%" PRId64 "  loss %.4f  %.0f tokens/s  %" PRId64 ":%02d:%02d left",
         progress->redraws ? "\r\033[K" : "", step, flags->steps, loss,
         steps_per_s * (double)(flags->batch * flags->seq), left / 3600, (int)(left / 60 % 60),
         (int)(left % 60));
  progress->line_open = progress->has_shown = true;
  progress->shown_step = step;
  progress->shown_time = progress->step_time;
  if (stays || !progress->redraws) end_line(progress);
  fflush(stdout);
}

void gpt_progress_step(gpt_progress *progress, int64_t step, double loss) {
  const double now = seconds_now();
  progress->step = step;
  progress->loss = loss;
  progress->step_seconds = now - progress->step_time;
  progress->step_time = now;
  if (tess_rank(progress->ctx) == 0) show(progress, step, loss);
}

static tess_status append_metrics(const gpt_progress *progress, const double *eval_loss) {
  const double tokens = (double)(progress->flags->batch * progress->flags->seq);
  fprintf(progress->metrics, "{\"step\": %" PRId64 ", \"loss\": %.9g, \"tokens_per_s\": %.1f",
          progress->step, progress->loss, tokens / progress->step_seconds);
  if (eval_loss) fprintf(progress->metrics, ", \"eval_loss\": %.9g", *eval_loss);
  fputs("}\n", progress->metrics);
  return fflush(progress->metrics) == 0 ? TESS_OK : cannot_write(progress);
}

tess_status gpt_progress_record(gpt_progress *progress, const double *eval_loss) {
  progress->step_time = seconds_now();
  if (!progress->flags->metrics) return TESS_OK;
  return tess_agree(progress->ctx,
                    progress->metrics ? append_metrics(progress, eval_loss) : TESS_OK);
}

void gpt_progress_say(gpt_progress *progress, const char *format, ...) {
  if (tess_rank(progress->ctx) != 0) return;
  end_line(progress);
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  progress->line_open = true;
  end_line(progress);
}

void gpt_progress_close(gpt_progress *progress) {
  end_line(progress);
  if (progress->metrics) fclose(progress->metrics);
}
