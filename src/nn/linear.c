/* A linear layer is one product, with its bias. */
#include <tessera/nn.h>

#include "ops/contract.h"

tess_array *tess_linear(tess_array *x, tess_array *weight, tess_array *bias) {
  TESS_OPERATION(x, weight, bias);
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_FLOAT, operands, 3));
  const int outputs = bias->shape.ndim, inputs = weight->shape.ndim - outputs;
  const int rows = x->shape.ndim - inputs;
  if (inputs < 0 || rows < 0 ||
      !tess_shape_equal(tess_shape_of(outputs, weight->shape.dims + inputs), bias->shape) ||
      !tess_shape_equal(tess_shape_of(inputs, weight->shape.dims),
                        tess_shape_of(inputs, x->shape.dims + rows))) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "tess_linear takes x of [..., in], a weight of [in, out] "
                       "and a bias of [out], not %s, %s and %s",
                       tess_shape_text(x->shape).text, tess_shape_text(weight->shape).text,
                       tess_shape_text(bias->shape).text);
  }
  TESS_TRY_HANDLE(tess_shape_check((tess_shape){.ndim = rows + outputs}));
  tess_contraction terms = {tess_labels_from(0, x->shape.ndim),
                            tess_labels_from(rows, weight->shape.ndim), tess_labels_from(0, rows),
                            tess_shape_of(rows, x->shape.dims)};
  for (int axis = 0; axis < outputs; axis++) {
    tess_contraction_add_axis(&terms, x->shape.ndim + axis, bias->shape.dims[axis]);
  }
  return TESS_YIELD(tess_contract(operands, 3, &terms));
}
