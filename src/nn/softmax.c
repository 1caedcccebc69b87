/* Softmax: one kernel where its axis is whole, and a maximum and a sum across ranks where it is
 * not.
 */
#include <tessera/nn.h>
#include <tessera/ops.h>

#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/rule.h"

static tess_softmax_rows call_on(const tess_array *y) {
  const tess_shape tile = y->layout.shape;
  return (tess_softmax_rows){.dtype = y->dtype,
                             .rows = tess_shape_span(tile, 0, tile.ndim - 1),
                             .width = tile.dims[tile.ndim - 1],
                             .y = y->data};
}

static tess_status softmax_gradient(tess_node *node, tess_array *gradient) {
  tess_context *ctx = tess_context_of(gradient);
  const tess_array *y = node->saved[0];
  const tess_array *dy = tess_operand_tile(gradient, &y->sharding->spec);
  if (!dy) return tess_passed_null();
  tess_array *dx = tess_array_create(ctx, y->dtype, y->shape, y->sharding);
  tess_softmax_rows call = call_on(y);
  call.dy = dy->data;
  call.dx = dx->data;
  if (dx->count > 0) TESS_LAUNCH(ctx, softmax_backward, &call);
  return tess_node_give(node, 0, dx);
}

static tess_array *over_whole_rows(tess_array *x) {
  if (!x) return NULL;
  tess_operand operand = {x, tess_labels_from(0, x->shape.ndim - 1)};
  tess_rule rule;
  TESS_TRY_HANDLE(tess_rule_apply(&rule, &operand, 1));
  tess_array *y = tess_rule_result(&rule, x->dtype, x->shape, operand.labels, TESS_SUM);
  tess_softmax_rows call = call_on(y);
  call.x = tess_array_contiguous(operand.array)->data;
  if (y->count > 0) TESS_LAUNCH(rule.ctx, softmax, &call);
  tess_node_save(tess_tape_record(y, softmax_gradient, &x, 1, NULL, 0), y);
  return y;
}

static tess_array *over_whole_axis(tess_array *x, int axis) {
  const int last = x->shape.ndim - 1;
  if (axis == last) return over_whole_rows(x);
  tess_axes swap = {.count = x->shape.ndim};
  for (int i = 0; i <= last; i++) swap.axes[i] = i;
  swap.axes[axis] = last;
  swap.axes[last] = axis;
  return tess_permute(over_whole_rows(tess_permute(x, swap)), swap);
}

static tess_array *over_split_axis(tess_array *x, int axis) {
  const uint32_t bit = 1U << axis;
  tess_array *wide = tess_cast_terms(tess_in_grid(x), tess_dtype_widened(x->dtype));
  tess_array *most = tess_reduce_terms(wide, (tess_reducing){TESS_MAX, bit, bit}, NULL);
  tess_array *powers = tess_exp(tess_sub(wide, tess_reduced(most)));
  return tess_cast_terms(tess_div(powers, tess_sum_keeping(powers, bit)), x->dtype);
}

tess_array *tess_softmax(tess_array *x, int axis) {
  TESS_OPERATION(x);
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_FLOAT, operands, 1));
  TESS_TRY_HANDLE(tess_axis_resolve(x->shape, &axis));
  TESS_TRY_HANDLE(tess_operand_finish_reduction(x));
  return TESS_YIELD(tess_axis_is_split(x, axis) ? over_split_axis(x, axis)
                                                : over_whole_axis(x, axis));
}
