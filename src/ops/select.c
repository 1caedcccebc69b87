/* Choosing between values: where, and dropout. */
#include <tessera/nn.h>
#include <tessera/ops.h>

#include "ops/pointwise.h"
#include "ops/reduce.h"

tess_array *tess_select_values(tess_array *condition, tess_array *a, tess_array *b) {
  const tess_array *either = a ? a : b;
  if (!condition || !either) return NULL;
  tess_pointwise call;
  TESS_TRY_HANDLE(
      tess_pointwise_prepare(&call, either->dtype, (tess_array *[]){condition, a, b}, 3, false));
  const tess_select select = {.element_size = tess_dtype_size(either->dtype),
                              .shape = call.result->layout.shape,
                              .result = call.result->data,
                              .condition = call.inputs[0],
                              .if_true = call.inputs[1],
                              .if_false = call.inputs[2]};
  if (call.result->count > 0) TESS_LAUNCH(tess_context_of(either), select, &select);
  return call.result;
}

static tess_status where_gradient(tess_node *node, tess_array *gradient) {
  for (int side = 1; side <= 2; side++) {
    if (!node->inputs[side]) continue;
    tess_array *full = tess_select_values(node->saved[0], side == 1 ? gradient : NULL,
                                          side == 2 ? gradient : NULL);
    TESS_TRY(tess_node_give(node, side, tess_sum_to(full, node->inputs[side]->shape)));
  }
  return TESS_OK;
}

tess_array *tess_where(tess_array *condition, tess_array *a, tess_array *b) {
  TESS_OPERATION(condition, a, b);
  TESS_TRY_HANDLE(
      tess_operands_check("the condition of tess_where", TESS_DOMAIN_BOOL, operands, 1));
  TESS_TRY_HANDLE(tess_operands_match(__func__, operands + 1, 2));
  tess_array *result = tess_select_values(condition, a, b);
  tess_node_save(TESS_RECORD_PLAIN(result, where_gradient), condition);
  return TESS_YIELD(result);
}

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
  TESS_TRY_HANDLE(tess_operand_settle(x));
  const tess_memory_kind memory = tess_compute_memory(x->sharding->spec.memory_kind);
  const tess_sharding *sharding = tess_sharding_granted(x->sharding);
  tess_array *draws =
      tess_array_create(ctx, TESS_F32, x->shape, tess_sharding_placed(ctx, sharding, memory));
  tess_lineage_follow(draws, operands, 1);
  tess_array_draw(draws, TESS_SEQUENCE_UNIFORM, seed);
  tess_array *kept = tess_with_number(TESS_FORMULA_greater_equal, draws, probability);
  tess_release(draws);
  const double scale = probability < 1 ? 1 / (1 - probability) : 0;
  tess_array *result = drop(kept, x, scale);
  tess_node_save(TESS_RECORD(result, dropout_gradient, &scale), kept);
  return TESS_YIELD(result);
}
