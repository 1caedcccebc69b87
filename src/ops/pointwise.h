/* Operations in which an element of the result depends on the same element of each operand. */
#ifndef TESS_OPS_POINTWISE_H
#define TESS_OPS_POINTWISE_H

#include "ops/operand.h"

typedef struct tess_pointwise {
  tess_array *result;     /* uninitialised */
  tess_strided inputs[3]; /* each over the result's tile */
} tess_pointwise;

/* Collective. Broadcasts and places ready operands. A NULL one gives an input with no data. With
 * `is_linear`, sums that are pending alike in all of them stay pending. */
tess_status tess_pointwise_prepare(tess_pointwise *call, tess_dtype dtype,
                                   tess_array *const *operands, int count, bool is_linear);

/* These are collective and untracked, and pass NULL by. */

/* The formula of one array and a number, unchecked. */
tess_array *tess_with_number(tess_formula formula, tess_array *a, double b);

/* tess_where, in which a NULL side is zero. */
tess_array *tess_select_values(tess_array *condition, tess_array *a, tess_array *b);

/* tess_cast between floats, of each term of a pending sum. This one is tracked. */
tess_array *tess_cast_terms(tess_array *x, tess_dtype dtype);

#endif
