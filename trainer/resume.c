/* Resuming, if the checkpoint is of this job. */
#include "resume.h"

#include <inttypes.h>
#include <string.h>

#include "evaluate.h"

#define MASKED_NAME "flags/masked"

/* With a file, only those that it has: an earlier release had fewer flags. */
static tess_status add_flags(tess_state *state, gpt_flags *flags, const tess_file *file) {
  for (const gpt_flag *flag = GPT_FLAGS; flag->group <= GPT_RECIPE; flag++) {
    char name[64];
    snprintf(name, sizeof name, "flags/%s", flag->name);
    if (file && tess_file_find(file, name) < 0) continue;
    void *value = gpt_flag_value(flags, flag);
    TESS_TRY(flag->type == GPT_REAL ? tess_state_add_real(state, name, value)
                                    : tess_state_add_integer(state, name, value));
  }
  if (file && tess_file_find(file, MASKED_NAME) < 0) return TESS_OK;
  return tess_state_add_integer(state, MASKED_NAME, &flags->masked);
}

/* Lists the flags of a group that differ, and says whether any does. */
static bool differ(const gpt_flags *stored, const gpt_flags *given, gpt_flag_group group,
                   char *list, size_t size) {
  *list = '\0';
  for (const gpt_flag *flag = GPT_FLAGS; flag->name; flag++) {
    if (flag->group != group || gpt_flag_number(stored, flag) == gpt_flag_number(given, flag)) {
      continue;
    }
    const size_t length = strlen(list);
    snprintf(list + length, size - length, "%s--%s %s (not %s)", length ? ", " : "", flag->name,
             gpt_flag_word(stored, flag).text, gpt_flag_word(given, flag).text);
  }
  return *list;
}

static tess_status read_flags(tess_context *ctx, tess_file *file, gpt_flags *stored) {
  *stored = gpt_default_flags();
  tess_state *state = tess_state_create(ctx);
  TESS_TRY(add_flags(state, stored, file));
  const tess_status status = tess_file_find(file, "flags/layers") < 0
                                 ? TESS_ERROR_MISMATCH
                                 : tess_file_restore(file, state, NULL);
  if (status == TESS_ERROR_MISMATCH) return tess_fail(status, "it is not one of tessera-gpt's");
  gpt_derive_sizes(&stored->model);
  return status;
}

typedef struct peek {
  gpt_job *job;
  gpt_flags *stored;
} peek;

static tess_status read_description(tess_file *file, void *argument) {
  const peek *into = argument;
  TESS_TRY(read_flags(into->job->ctx, file, into->stored));
  return gpt_load_files(into->job->ctx, file, &into->job->files);
}

tess_status gpt_peek(gpt_job *job, gpt_flags *stored) {
  return tess_manager_peek(job->ctx, job->flags.checkpoint_dir, job->flags.local_dir,
                           read_description, &(peek){job, stored}, &job->step);
}

static tess_status check_flags(const gpt_flags *stored, const gpt_flags *given, bool trains) {
  char list[2048];
  if (differ(stored, given, GPT_MODEL, list, sizeof list)) {
    return tess_fail(TESS_ERROR_MISMATCH, "it is of another model, with %s", list);
  }
  if (trains && !given->override && differ(stored, given, GPT_RECIPE, list, sizeof list)) {
    return tess_fail(TESS_ERROR_MISMATCH, "it was trained with %s: repeat that, or pass --override",
                     list);
  }
  if (trains && !given->override && stored->masked != given->masked) {
    return tess_fail(TESS_ERROR_MISMATCH,
                     "it was trained %s --mask: repeat that, or pass --override",
                     stored->masked ? "with" : "without");
  }
  return TESS_OK;
}

tess_status gpt_check_resume(const gpt_job *job, const gpt_flags *stored) {
  const tess_status status = check_flags(stored, &job->flags, job->step < job->flags.steps);
  if (status == TESS_OK) return TESS_OK;
  return tess_fail(status, "cannot resume from step %" PRId64 ": %s", job->step, tess_last_error());
}

static tess_status add_model(tess_state *state, const gpt_model *model) {
  for (int i = 0; i < model->parameter_count; i++) {
    char name[80];
    snprintf(name, sizeof name, "model/%s", model->parameters[i].name);
    TESS_TRY(tess_state_add(state, name, model->parameters[i].array));
  }
  return TESS_OK;
}

/* SGD has a velocity only if it has momentum. */
static bool has_same_moments(const gpt_flags *a, const gpt_flags *b) {
  return a->optimizer == b->optimizer &&
         (a->optimizer == GPT_ADAMW || (a->momentum > 0) == (b->momentum > 0));
}

/* Restores what this run needs of the file, which is not all that it will save. */
static tess_status restore(tess_file *file, tess_state *saved, void *argument) {
  (void)saved;
  gpt_job *job = argument;
  gpt_flags stored = {0};
  tess_file_report report = {.size = sizeof report};
  TESS_TRY(tess_file_read_report(file, &report));
  TESS_TRY(read_flags(job->ctx, file, &stored));
  const bool trains = report.step < job->flags.steps;
  TESS_TRY(check_flags(&stored, &job->flags, trains));

  tess_state *state = tess_state_create(job->ctx);
  TESS_TRY(add_model(state, &job->model));
  if (job->flags.steps == 0) return tess_file_restore(file, state, NULL);
  if (has_same_moments(&stored, &job->flags)) {
    TESS_TRY(tess_optimizer_register(job->optimizer, state, "optimizer"));
  } else if (trains) {
    gpt_warn(job->ctx, "the optimiser is not that of step %" PRId64 ", so its state starts afresh",
             report.step);
  }
  if (tess_file_find(file, "data/drawn") >= 0) {
    TESS_TRY(tess_state_add_position(state, "data", &job->position));
  } else { /* before checkpoints had a position, a batch followed from the step */
    job->position = (tess_loader_position){report.step * stored.batch, stored.seed, stored.seq, 0};
  }
  return tess_file_restore(file, state, NULL);
}

static tess_status open_manager(gpt_job *job, bool read_only) {
  const gpt_flags *flags = &job->flags;
  const tess_manager_options options = {
      .size = sizeof options,
      .every_steps = flags->checkpoint_every,
      .every_seconds = flags->checkpoint_seconds,
      .seconds_between_failures = flags->seconds_between_failures,
      .keep_last = flags->keep,
      .keep_every = flags->keep_every,
      .background = flags->background,
      .restore = restore,
      .restore_argument = job,
      .keep_best = flags->keep_best,
      .metric = &job->metric,
      .metric_id = flags->data ? gpt_evaluation_id(job, gpt_measured_data(job)) : 0,
      .read_only = read_only,
      .local_folder = flags->local_dir,
      .local_every = flags->local_every,
      .local_copies = flags->local_copies > 0 ? flags->local_copies : -1};
  tess_release(job->manager);
  job->manager = tess_manager_open(job->state, flags->checkpoint_dir, &job->step, &options);
  job->announced_step = job->step;
  return tess_status_of(job->manager);
}

/* The step that the peek found may prove damaged, and leave steps to take after all. */
tess_status gpt_resume(gpt_job *job) {
  tess_state *state = tess_state_create(job->ctx);
  TESS_TRY(add_model(state, &job->model));
  TESS_TRY(tess_optimizer_register(job->optimizer, state, "optimizer"));
  TESS_TRY(tess_state_add_position(state, "data", &job->position));
  TESS_TRY(add_flags(state, &job->flags, NULL));
  TESS_TRY(gpt_add_files(state, &job->files));
  job->state = state;
  if (job->step >= job->flags.steps) TESS_TRY(open_manager(job, true));
  return job->step < job->flags.steps ? open_manager(job, false) : TESS_OK;
}

gpt_step_words gpt_describe_steps(const tess_manager *manager) {
  enum { LAST_SHOWN = 4, MOST_SHOWN = 12 };
  const int64_t count = tess_manager_step_count(manager);
  gpt_step_words words;
  char *end = words.text + sprintf(words.text, count == 0   ? "no step"
                                               : count == 1 ? "step"
                                                            : "steps");
  int64_t shown = 0;
  for (int64_t i = 0; i < count && shown < MOST_SHOWN; i++) {
    tess_manager_step step = {.size = sizeof step};
    tess_manager_read_step(manager, i, &step);
    if (i >= LAST_SHOWN && !step.best) continue;
    end += sprintf(end, "%s %" PRId64, shown++ ? "," : "", step.step);
    if (step.best) end += sprintf(end, " (kept as best, loss %.6g)", step.metric);
  }
  if (shown < count) sprintf(end, " and %" PRId64 " more", count - shown);
  return words;
}
