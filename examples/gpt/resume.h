/* The flags that a checkpoint stores, so that a resume cannot contradict them by accident. */
#ifndef GPT_RESUME_H
#define GPT_RESUME_H

#include <tessera/tessera.h>

#include "flags.h"

/* Collective. Adds the flags to the state, as flags/NAME, and resumes it from --checkpoint-dir.
 * They must outlive the state. */
tess_manager *gpt_resume(tess_context *ctx, tess_state *state, gpt_flags *flags, int64_t *step);

#endif
