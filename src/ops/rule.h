/* The sharding rule that all operations share. An operation labels the axes of its operands and of
 * its result, as an einsum does. Each label then gets one split: the first that an operand offers,
 * less the mesh axes that another label already has. A result that lacks a split label is partial.
 */
#ifndef TESS_OPS_RULE_H
#define TESS_OPS_RULE_H

#include "ops/operand.h"

enum { TESS_WHOLE = -1 /* the label of an axis that may not be split */ };
enum { TESS_MAX_LABELS = 2 * TESS_MAX_DIMS, TESS_MAX_OPERANDS = 4 };

typedef struct tess_labels {
  int of[TESS_MAX_DIMS];
} tess_labels;

/* first, first + 1, ... on `count` axes, and TESS_WHOLE on the others. */
tess_labels tess_labels_from(int first, int count);

/* The labels 0, 1, ... of `result`, on the axes of a shape that broadcasts to it. */
tess_labels tess_labels_broadcast(tess_shape shape, tess_shape result);

typedef struct tess_operand {
  tess_array *array;
  tess_labels labels;
} tess_operand;

typedef struct tess_rule {
  tess_context *ctx;
  const tess_array *lead; /* the operand whose mesh is used */
  tess_spec base;         /* that mesh, and the reduction that stays pending */
  tess_split splits[TESS_MAX_LABELS];
  uint32_t taken; /* mesh axes */
  /* In a loss function: the label of each operand that has the micro-batch's rows. */
  struct tess_labelled_rows {
    tess_lineage lineage;
    int label;
  } rows[TESS_MAX_OPERANDS];
  int row_count;
} tess_rule;

/* Collective. Finishes pending reductions and chooses the splits. With `keeps_partial` they are
 * left as they are: they must all have one mesh and one pending reduction, which the result then
 * has too.
 */
tess_status tess_rule_choose(tess_rule *rule, const tess_operand *operands, int count,
                             bool keeps_partial);

/* Offers a label one more split, of an array on `mesh`. */
void tess_rule_offer(tess_rule *rule, int label, const tess_mesh *mesh, const tess_split *split);

/* Collective. Replaces each operand's array with an untracked one in the chosen splits. */
tess_status tess_rule_place(const tess_rule *rule, tess_operand *operands, int count);

/* Collective. Starts what tess_rule_place would do for one operand, which keeps the copy. */
tess_status tess_rule_prefetch(const tess_rule *rule, const tess_operand *operand);

/* Choosing and placing in one, for operands with no reduction pending. */
tess_status tess_rule_apply(tess_rule *rule, tess_operand *operands, int count);

/* Local. Passes a micro-batch's rows on to a result that tess_rule_result did not make. */
void tess_rule_place_rows(const tess_rule *rule, tess_array *result, tess_labels labels);

/* Local. The spec of a result, and an uninitialised result. `reduction` is what the labels that it
 * lacks leave pending. */
tess_spec tess_rule_spec(const tess_rule *rule, int ndim, tess_labels labels,
                         tess_reduction reduction);
tess_array *tess_rule_result(const tess_rule *rule, tess_dtype dtype, tess_shape shape,
                             tess_labels labels, tess_reduction reduction);

#endif
