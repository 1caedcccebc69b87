/* The product of two arrays with labelled axes, which every kind of product comes down to. */
#ifndef TESS_OPS_CONTRACT_H
#define TESS_OPS_CONTRACT_H

#include "ops/rule.h"

/* A label stands in two or three of the terms, with one extent, and at most once in each. An axis
 * labelled TESS_WHOLE has extent 1. A bias has the labels of the result's last axes, which are all
 * those that only b gives it. */
typedef struct tess_contraction {
  tess_labels a, b, result;
  tess_shape shape; /* of the result */
} tess_contraction;

/* Gives the result one more axis. */
static inline void tess_contraction_add_axis(tess_contraction *terms, int label, int64_t extent) {
  terms->result.of[terms->shape.ndim] = label;
  terms->shape.dims[terms->shape.ndim++] = extent;
}

/* Collective and tracked. The operands are a, b and, if there are three, a bias. */
tess_array *tess_contract(tess_array *const *operands, int count, const tess_contraction *terms);

#endif
