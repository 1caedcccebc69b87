/* tessera-gpt: a training job that resumes by itself, on any number of ranks. */
#include <inttypes.h>
#include <math.h>

#include "pretrained.h"
#include "sample.h"
#include "setup.h"

/* The loss is read last, so that a GPU has the whole step queued before the host waits. */
static tess_status take_step(gpt_job *job) {
  const gpt_flags *flags = &job->flags;
  const int64_t step = ++job->step;
  const double rate =
      tess_cosine_schedule(step, flags->learning_rate, flags->learning_rate * flags->decay_to,
                           flags->warmup_steps, flags->decay_steps);
  const tess_scope scope = tess_scope_open(job->ctx);
  const tess_batch batch = tess_loader_batch(job->loader, step, job->model.batch_sharding);
  tess_array *loss = tess_accumulate_gradients(gpt_loss, batch, flags->micro_batch, &job->model);
  TESS_TRY(tess_status_of(loss));
  TESS_TRY(tess_optimizer_step(job->optimizer, rate));
  double value;
  TESS_TRY(tess_item(loss, &value));
  tess_scope_close(scope);

  const tess_status sound =
      isfinite(value)
          ? tess_optimizer_check_finite(job->optimizer)
          : tess_fail(TESS_ERROR_DAMAGED, "the loss of step %" PRId64 " is %g", step, fabs(value));
  if (sound != TESS_OK) {
    return tess_fail(sound,
                     "%s; training stops without saving, and a lower --learning-rate may help",
                     tess_last_error());
  }
  gpt_progress_step(&job->progress, step, value);
  return TESS_OK;
}

/* On the same batches each time. */
static tess_status evaluate(gpt_job *job, double *mean) {
  const gpt_flags *flags = &job->flags;
  *mean = 0;
  for (int64_t number = 1; number <= flags->eval_batches; number++) {
    const tess_scope scope = tess_scope_open(job->ctx);
    const tess_batch batch = tess_loader_batch(job->eval_loader, number, job->model.batch_sharding);
    double value;
    TESS_TRY(tess_item(tess_evaluate(gpt_loss, batch, flags->micro_batch, &job->model), &value));
    tess_scope_close(scope);
    *mean += value / (double)flags->eval_batches;
  }
  if (!isfinite(*mean)) {
    return tess_fail(TESS_ERROR_DAMAGED, "the evaluation loss after step %" PRId64 " is %g",
                     job->step, fabs(*mean));
  }
  gpt_progress_say(&job->progress, "evaluation loss %.6f after step %" PRId64, *mean, job->step);
  return TESS_OK;
}

static tess_status checkpoint(gpt_job *job) {
  if (job->step < job->flags.steps)
    TESS_TRY(tess_preemption_poll(job->preemption, &job->stop_reason));
  const bool last = job->step == job->flags.steps || job->stop_reason;
  bool due;
  TESS_TRY(tess_manager_poll(job->manager, job->step, &due));
  if (due || last) TESS_TRY(tess_manager_save(job->manager, job->step));
  if (last) TESS_TRY(tess_manager_wait(job->manager));
  if (tess_manager_durable_step(job->manager) > job->announced_step) {
    job->announced_step = tess_manager_durable_step(job->manager);
    gpt_progress_say(&job->progress, "saved step %" PRId64, job->announced_step);
  }
  return TESS_OK;
}

static tess_status train(gpt_job *job) {
  const gpt_flags *flags = &job->flags;
  double eval_loss;
  if (job->step >= flags->steps && job->eval_loader) return evaluate(job, &eval_loss);
  gpt_progress_start(&job->progress, job->step);
  while (job->step < flags->steps && !job->stop_reason) {
    TESS_TRY(take_step(job));
    const bool periodic = flags->eval_every > 0 && job->step % flags->eval_every == 0;
    const bool evaluates = job->eval_loader && (periodic || job->step == flags->steps);
    if (evaluates) TESS_TRY(evaluate(job, &eval_loss));
    TESS_TRY(gpt_progress_record(&job->progress, evaluates ? &eval_loss : NULL));
    if (job->manager) TESS_TRY(checkpoint(job));
  }
  return TESS_OK;
}

static tess_status run(gpt_job *job) {
  const gpt_flags *flags = &job->flags;
  TESS_TRY(gpt_set_up(job));
  TESS_TRY(train(job));
  if (job->stop_reason) {
    gpt_progress_say(&job->progress, "stopped after step %" PRId64 ": %s", job->step,
                     job->stop_reason);
    return TESS_OK;
  }
  if (flags->export_dir) {
    TESS_TRY(gpt_export(&job->model, flags->export_dir));
    const bool writes = tess_rank(job->ctx) == 0;
    TESS_TRY(tess_agree(job->ctx, writes ? gpt_write_config(flags, job->config) : TESS_OK));
    gpt_progress_say(&job->progress, "exported step %" PRId64, job->step);
  }
  if (flags->sample == 0 || !job->learns_bytes) return TESS_OK;
  gpt_progress_say(&job->progress, "a sample:");
  return gpt_print_sample(&job->model, flags->sample);
}

static int report_failure(int rank) {
  if (rank == 0) fprintf(stderr, "tessera-gpt: %s\n", tess_last_error());
  return 1;
}

int main(int argc, char **argv) {
  static gpt_job job;
  job.flags = gpt_parse_flags(argc, argv);
  if (job.flags.checkpoint_dir) tess_catch_stop_signals();
  job.ctx = tess_init(&argc, &argv,
                      TESS_OPTIONS(tess_init_options, .reproducible = job.flags.reproducible));
  if (!job.ctx) return tess_launcher_rank() == 0 ? report_failure(0) : 0;
  const int rank = tess_rank(job.ctx);
  const tess_status status = run(&job);
  gpt_progress_close(&job.progress);
  json_decref(job.config);
  if (status != TESS_OK) report_failure(rank);
  /* A background save of an earlier, sound step is still worth having. */
  if (job.manager && tess_manager_wait(job.manager) != TESS_OK) report_failure(rank);
  if (tess_finalize(job.ctx) != TESS_OK) return report_failure(rank);
  if (status != TESS_OK) return 1;
  return job.stop_reason ? TESS_EXIT_PREEMPTED : 0;
}
