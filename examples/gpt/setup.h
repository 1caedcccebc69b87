/* From flags to a job that is ready for its next step. */
#ifndef GPT_SETUP_H
#define GPT_SETUP_H

#include "config.h"
#include "model.h"
#include "progress.h"

typedef struct gpt_job {
  tess_context *ctx;
  gpt_flags flags;
  json_t *config; /* --init's, or NULL */
  gpt_progress progress;
  gpt_model model;
  tess_loader *loader;
  tess_loader *eval_loader; /* NULL without --eval-data */
  bool learns_bytes;
  tess_optimizer *optimizer;
  tess_manager *manager; /* NULL without --checkpoint-dir, as is the next */
  tess_preemption *preemption;
  const char *stop_reason; /* why it ends before --steps, or NULL */
  int64_t step;            /* the last one done */
  int64_t announced_step;
} gpt_job;

/* Collective. The job has its context and flags, and is otherwise zeros. All that the user can get
 * wrong shows here. */
tess_status gpt_set_up(gpt_job *job);

#endif
