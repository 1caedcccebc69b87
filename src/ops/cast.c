/* Casts between dtypes. */
#include <tessera/ops.h>

#include "ops/pointwise.h"

static tess_status cast_gradient(tess_node *node, tess_array *gradient) {
  return tess_node_give(node, 0, tess_cast_terms(gradient, node->inputs[0]->dtype));
}

static tess_array *convert(tess_array *x, tess_dtype dtype, bool keeps_terms) {
  tess_pointwise call;
  if (x->dtype == dtype && !x->wrapped) {
    call.result = tess_array_alias(x);
  } else {
    TESS_TRY_HANDLE(tess_pointwise_prepare(&call, dtype, &x, 1, keeps_terms));
    const tess_convert convert = {x->dtype, dtype, call.result->layout.shape, call.result->data,
                                  call.inputs[0]};
    if (call.result->count > 0) TESS_LAUNCH(tess_context_of(x), convert, &convert);
  }
  tess_tape_record(call.result, cast_gradient, &x, 1, NULL, 0);
  return call.result;
}

tess_array *tess_cast_terms(tess_array *x, tess_dtype dtype) {
  return x && x->dtype != dtype ? convert(x, dtype, true) : x;
}

tess_array *tess_cast(tess_array *x, tess_dtype dtype) {
  TESS_OPERATION(x);
  TESS_TRY_HANDLE(tess_dtype_check(dtype));
  return TESS_YIELD(convert(x, dtype, false));
}
