/* Sums whose bits depend on their terms alone, and not on which rank has which. */
#ifndef TESS_OPS_FIXED_SUM_H
#define TESS_OPS_FIXED_SUM_H

#include "array/array.h"

/* Floats of this rank's, in memory that kernels can reach. */
typedef struct tess_terms {
  tess_dtype dtype;
  tess_lanes lanes;
  const void *source;
} tess_terms;

typedef struct tess_summands {
  const tess_terms *parts; /* each has a lane for each element of this rank's tile of the sum */
  int64_t count;
  int64_t length; /* of a lane, over all parts and ranks */
  bool squares;
} tess_summands;

/* Collective. `pending` is an f32 or f64 array in the sharding that the ranks' own sums would have,
 * and its values are not read. The result is like it, with that sum done. */
tess_array *tess_sum_in_fixed_point(const tess_array *pending, tess_summands summands);

#endif
