/* A small training job, and the things that it does while an allocation fails. */
#ifndef TESS_TESTS_IO_ALLOCATION_JOB_H
#define TESS_TESTS_IO_ALLOCATION_JOB_H

#include "harness/suite.h"

/* At step N its `filler` is all N, and its weight has had N updates. */
typedef struct job {
  char folder[512], latest[600], exported[600], steps[600];
  tess_array *weight, *filler;
  tess_batch batch;
  tess_optimizer *optimizer;
  tess_state *state;
  tess_manager *manager;
  int64_t step;
} job;

/* Each begins with a job at step 2, whose files are of step 1. */
typedef struct activity {
  const char *name;
  tess_status (*run)(job *self);
  int64_t step_after; /* of the job in memory, if it succeeds */
  enum { SAVES_NOTHING, SAVES_LATEST, SAVES_A_STEP } saves;
  bool manages_in_background;
} activity;

extern const activity activities[];
extern const int activity_count;

/* All are collective, and fail the test if they fail. The folder is the job's own. */
void job_prepare(job *self, const char *folder, const activity *next);
void job_assert_at_step(const job *self, int64_t step);

/* Whether the activity ended well or not, each file is whole, and is of step 1 or, if it saves
 * there, of step 2, which it must be after a success. */
void job_assert_folder_sound(const char *folder, const activity *last, bool succeeded);

#endif
