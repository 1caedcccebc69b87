/* A batch in reproducible mode. The micro-batches are assigned to the ranks in rounds, each rank
 * works through its own as a group of one, in lockstep with the others, and what they give is added
 * in their order. */
#ifndef TESS_TRAIN_ORDERED_BATCH_H
#define TESS_TRAIN_ORDERED_BATCH_H

#include "train/loss.h"

/* Collective, for work that has been checked. The mean loss, in the wide dtype, belongs to the
 * innermost scope. */
tess_array *tess_run_batch_in_order(tess_batch_work *work);

#endif
