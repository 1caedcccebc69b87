/* Which steps of a folder stay, and why. Every call is local, and gives the same on each rank.
 *
 * Each checkpoint's note records that for itself and the steps before it. So the record is
 * committed with the step, and a later job finds it whatever its own options are. */
#ifndef TESS_MANAGER_RETENTION_H
#define TESS_MANAGER_RETENTION_H

#include <tessera/manager.h>

#include "manager/folder.h"

typedef struct tess_retention {
  tess_manager_step *steps; /* the newest first */
  int64_t count;
} tess_retention;

static inline void tess_retention_clear(tess_retention *retention) {
  free(retention->steps);
  *retention = (tess_retention){0};
}

/* Replaces the steps with those of a note. False, and none, if it is NULL or not a manager's. */
bool tess_retention_decode(tess_retention *retention, const char *note);

/* The caller frees it. */
char *tess_retention_encode(const tess_retention *retention);

/* Forgets the steps that are not in the list, and adds its others up to `newest`, unmarked. */
void tess_retention_follow(tess_retention *retention, const tess_step_list *list, int64_t newest);

/* For steps that were saved with no record. Unless these options would have left such a folder, it
 * marks them all as kept for good, and gives true. */
bool tess_retention_presume(tess_retention *retention, const tess_manager_options *options);

/* The record as it will be once `step` is durable. The caller clears it. */
tess_retention tess_retention_after(const tess_retention *retention, int64_t step, double metric,
                                    const tess_manager_options *options);

/* Whether the step at that index stays. */
bool tess_retention_keeps(const tess_retention *retention, int64_t index,
                          const tess_manager_options *options);

static inline bool tess_is_multiple(int64_t step, int64_t period) {
  return period > 0 && step % period == 0;
}

#endif
