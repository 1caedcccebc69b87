/* Sums of one term from each micro-batch, added in the micro-batches' order whichever ranks
 * computed them. Each rank owns a range of every sum, and is sent that range of each term. */
#ifndef TESS_TRAIN_ORDERED_SUM_H
#define TESS_TRAIN_ORDERED_SUM_H

#include "array/array.h"

enum { TESS_TERMS_IN_FLIGHT = 4 };

/* All zeros is an empty one. */
typedef struct tess_ordered_sums {
  TESS_VECTOR(tess_array *) sums; /* flat and wide */
  struct tess_arriving_terms {
    tess_array *terms; /* [ranks that gave one, elements] */
    int64_t sum;
  } arriving[TESS_TERMS_IN_FLIGHT]; /* a ring */
  int64_t additions;
} tess_ordered_sums;

/* Collective. Adds the `term` of each of the first `givers` ranks, in their order, to the sum at
 * `index`. The index past the last begins a sum. `term` is an array of this rank's own group. */
void tess_ordered_sums_add(tess_ordered_sums *sums, int64_t index, tess_array *term, int givers);

/* Collective. Gives that sum up, as a wide array of the innermost scope. */
tess_array *tess_ordered_sums_take(tess_ordered_sums *sums, int64_t index, tess_shape shape);

void tess_ordered_sums_free(tess_ordered_sums *sums);

#endif
