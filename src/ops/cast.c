/* Casts between dtypes. */
#include <tessera/ops.h>

#include "array/provenance.h"
#include "ops/pointwise.h"

/* It is not rounded to 16 bits here, since more terms may be added to it. */
static tess_status cast_gradient(tess_node *node, tess_array *gradient) {
  const tess_dtype own = node->inputs[0]->dtype;
  if (gradient->dtype != own) gradient = tess_cast_terms(gradient, tess_dtype_widened(own));
  return tess_node_give(node, 0, gradient);
}

static tess_array *converted(tess_array *x, tess_dtype dtype, bool keeps_terms) {
  if (x->dtype == dtype && !x->wrapped) return tess_array_alias(x);
  tess_pointwise call;
  TESS_TRY_HANDLE(tess_pointwise_prepare(&call, dtype, &x, 1, keeps_terms));
  const tess_convert convert = {x->dtype, dtype, call.result->layout.shape, call.result->data,
                                call.inputs[0]};
  if (call.result->count > 0) TESS_LAUNCH(tess_context_of(x), convert, &convert);
  return call.result;
}

static tess_array *recorded(tess_array *result, tess_array *x) {
  tess_node_set_linear(tess_tape_record(result, cast_gradient, &x, 1, NULL, 0));
  return result;
}

tess_array *tess_cast_terms(tess_array *x, tess_dtype dtype) {
  return x && x->dtype != dtype ? recorded(converted(x, dtype, true), x) : x;
}

/* It works where the tiles lie. A split weight then stays split, and the tape keeps no whole copy.
 */
tess_array *tess_cast(tess_array *x, tess_dtype dtype) {
  if (!x) return tess_passed_null(), NULL;
  TESS_CALL(tess_context_of(x), __func__);
  TESS_TRY_HANDLE(tess_operands_ready(&x, 1));
  TESS_TRY_HANDLE(tess_dtype_check(dtype));
  const tess_scope scope = tess_scope_open(tess_context_of(x));
  tess_array *tiles = tess_array_visit(x);
  tess_array *result = tess_scope_yield(scope, tiles ? converted(tiles, dtype, false) : NULL);
  return TESS_YIELD(tess_provenance_link_by_buffer(recorded(result, x), x));
}
