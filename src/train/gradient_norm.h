/* The joint Euclidean norm of many arrays, on the device, for one all-reduce of one number. */
#ifndef TESS_TRAIN_GRADIENT_NORM_H
#define TESS_TRAIN_GRADIENT_NORM_H

#include "array/array.h"

/* The range of this rank's tile that it answers for. Replicas split their tile among them, so each
 * element counts once and the work is shared. */
typedef struct tess_share {
  int64_t first, count;
} tess_share;

/* Local. It looks at every rank's tile, so keep the result. */
tess_share tess_share_of(const tess_array *array);

/* Collective. An f64 scalar, replicated, in the innermost scope. The gradients are contiguous
 * floats that kernels can reach, with no pending sum. NULL ones count as zero. */
tess_array *tess_gradient_norm(tess_context *ctx, tess_array *const *gradients,
                               const tess_share *shares, int64_t count);

#endif
