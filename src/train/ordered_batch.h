/* A batch in reproducible mode. The micro-batches are dealt to the ranks in rounds, each rank works
 * through its own alone, and what they give is added in their order. */
#ifndef TESS_TRAIN_ORDERED_BATCH_H
#define TESS_TRAIN_ORDERED_BATCH_H

#include <tessera/train.h>

typedef struct tess_batch_work {
  tess_loss_function function;
  void *argument;
  tess_array **arrays; /* the inputs, the targets and the extras */
  int64_t count;
  int64_t micro_batch;
  bool differentiates;
} tess_batch_work;

/* The batch that such a list makes. */
static inline tess_batch tess_batch_of(tess_array *const *arrays, int64_t count) {
  return (tess_batch){arrays[0], arrays[1], arrays + 2, count - 2};
}

/* Collective, for work that has been checked. The mean loss belongs to the innermost scope. */
tess_array *tess_run_batch_in_order(const tess_batch_work *work);

#endif
