/* Choosing between values. */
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
