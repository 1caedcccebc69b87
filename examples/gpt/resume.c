/* Resuming, if the checkpoint is of this job. */
#include "resume.h"

#include <string.h>

static tess_status add_flags(tess_state *state, gpt_flags *flags) {
  tess_status status = TESS_OK;
  for (const gpt_flag *flag = GPT_FLAGS; flag->group <= GPT_RECIPE && status == TESS_OK; flag++) {
    char name[64];
    snprintf(name, sizeof name, "flags/%s", flag->name);
    void *value = gpt_flag_value(flags, flag);
    status = flag->type == GPT_REAL ? tess_state_add_real(state, name, value)
                                    : tess_state_add_integer(state, name, value);
  }
  return status;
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

typedef struct resumer {
  tess_context *ctx;
  gpt_flags given;
} resumer;

static tess_status accept_checkpoint(tess_file *file, void *argument) {
  resumer *job = argument;
  gpt_flags stored = {0};
  tess_state *state = tess_state_create(job->ctx);
  tess_status status = add_flags(state, &stored);
  if (status == TESS_OK) status = tess_file_restore(file, state, NULL);
  tess_release(state);
  if (status == TESS_ERROR_MISMATCH) return tess_fail(status, "it is not one of tessera-gpt's");
  if (status != TESS_OK) return status;

  char list[2048];
  if (differ(&stored, &job->given, GPT_MODEL, list, sizeof list)) {
    return tess_fail(TESS_ERROR_MISMATCH, "it is of another model, with %s", list);
  }
  if (!job->given.override && differ(&stored, &job->given, GPT_RECIPE, list, sizeof list)) {
    return tess_fail(TESS_ERROR_MISMATCH, "it was trained with %s: repeat that, or pass --override",
                     list);
  }
  return TESS_OK;
}

tess_manager *gpt_resume(tess_context *ctx, tess_state *state, gpt_flags *flags, int64_t *step) {
  if (add_flags(state, flags) != TESS_OK) return NULL;
  resumer job = {ctx, *flags};
  const tess_manager_options options = {.size = sizeof options,
                                        .every_steps = flags->checkpoint_every,
                                        .every_seconds = flags->checkpoint_seconds,
                                        .keep_last = flags->keep,
                                        .keep_every = flags->keep_every,
                                        .background = flags->background,
                                        .accept = accept_checkpoint,
                                        .accept_argument = &job};
  tess_manager *manager = tess_manager_open(state, flags->checkpoint_dir, step, &options);
  *flags = job.given; /* the restore wrote the stored ones, which --override replaces */
  return manager;
}
