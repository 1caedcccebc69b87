/* What a checkpoint holds, and resuming from one. Unlabelled calls are collective. */
#ifndef GPT_RESUME_H
#define GPT_RESUME_H

#include "job.h"

/* Before there is a model, and without changing --checkpoint-dir: sets the job's step and files to
 * the newest checkpoint's, and gives its flags. With no checkpoint the step is 0. */
tess_status gpt_peek(gpt_job *job, gpt_flags *stored);

/* Local. Refuses flags that contradict those that gpt_peek gave, before they can fail elsewhere. */
tess_status gpt_check_resume(const gpt_job *job, const gpt_flags *stored);

/* Restores the job, and opens its manager. A job with no step to take only reads the folder. */
tess_status gpt_resume(gpt_job *job);

/* Local. The folder's steps in words, such as "steps 8, 7, 3 (kept as best, loss 2.1)". */
typedef struct gpt_step_words {
  char text[1024];
} gpt_step_words;
gpt_step_words gpt_describe_steps(const tess_manager *manager);

#endif
