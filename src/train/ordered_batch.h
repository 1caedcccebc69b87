/* A batch in reproducible mode. The micro-batches are dealt to the ranks in rounds, each rank works
 * through its own alone, and what they give is added in their order. */
#ifndef TESS_TRAIN_ORDERED_BATCH_H
#define TESS_TRAIN_ORDERED_BATCH_H

#include <tessera/train.h>

typedef struct tess_batch_work {
  tess_loss_function function;
  void *argument;
  tess_batch batch;
  int64_t micro_batch;
  bool differentiates;
} tess_batch_work;

/* Collective, for work that has been checked. The mean loss belongs to the innermost scope. */
tess_array *tess_run_batch_in_order(const tess_batch_work *work);

#endif
