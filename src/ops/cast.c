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

/* A split weight stays split even while ranks work alone, so that the tape keeps no whole copy. */
static tess_status prepare_in_place(tess_pointwise *call, tess_array *x, tess_dtype dtype,
                                    bool keeps_terms) {
  tess_context *ctx = tess_context_of(x);
  tess_solo *solo = TESS_TAKE(ctx->solo);
  const tess_status status = tess_pointwise_prepare(call, dtype, &x, 1, keeps_terms);
  ctx->solo = solo;
  return status;
}

static tess_array *convert(tess_array *x, tess_dtype dtype, bool keeps_terms) {
  tess_pointwise call;
  if (x->dtype == dtype && !x->wrapped) {
    call.result = tess_array_alias(x);
  } else {
    TESS_TRY_HANDLE(prepare_in_place(&call, x, dtype, keeps_terms));
    const tess_convert convert = {x->dtype, dtype, call.result->layout.shape, call.result->data,
                                  call.inputs[0]};
    if (call.result->count > 0) TESS_LAUNCH(tess_context_of(x), convert, &convert);
  }
  tess_node_set_linear(tess_tape_record(call.result, cast_gradient, &x, 1, NULL, 0));
  return call.result;
}

tess_array *tess_cast_terms(tess_array *x, tess_dtype dtype) {
  return x && x->dtype != dtype ? convert(x, dtype, true) : x;
}

tess_array *tess_cast(tess_array *x, tess_dtype dtype) {
  TESS_OPERATION(x);
  TESS_TRY_HANDLE(tess_dtype_check(dtype));
  return TESS_YIELD(tess_provenance_link_by_buffer(convert(x, dtype, false), x));
}
