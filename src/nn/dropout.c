/* Dropout, whose mask follows from the seed and each element's global index. */
#include <tessera/nn.h>

#include "ops/pointwise.h"

static tess_array *drop(tess_array *kept, tess_array *x, double scale) {
  return tess_select_values(kept, tess_with_number(TESS_FORMULA_mul, x, scale), NULL);
}

static tess_status dropout_gradient(tess_node *node, tess_array *gradient) {
  return tess_node_give(node, 0, drop(node->saved[0], gradient, *(const double *)node->details));
}

tess_array *tess_dropout(tess_array *x, double probability, uint64_t seed) {
  TESS_OPERATION(x);
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_FLOAT, operands, 1));
  if (!(probability >= 0 && probability <= 1)) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "tess_dropout takes a probability from 0 to 1, not %g",
                       probability);
  }
  TESS_TRY_HANDLE(tess_operand_finish_reduction(x));
  const tess_memory_kind memory = tess_compute_memory(x->sharding->spec.memory_kind);
  tess_array *draws = tess_array_create_together(ctx, TESS_F32, x->shape,
                                                 tess_sharding_placed(ctx, x->sharding, memory));
  tess_lineage_follow(draws, operands, 1);
  tess_array_draw(draws, TESS_SEQUENCE_UNIFORM, seed);
  tess_array *kept = tess_with_number(TESS_FORMULA_greater_equal, draws, probability);
  tess_release(draws);
  const double scale = probability < 1 ? 1 / (1 - probability) : 0;
  tess_array *result = drop(kept, x, scale);
  tess_node_save(TESS_RECORD(result, dropout_gradient, &scale), kept);
  return TESS_YIELD(result);
}
