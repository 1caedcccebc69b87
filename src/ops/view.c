/* Views that reorder or repeat axes. */
#include <tessera/ops.h>

#include "array/provenance.h"
#include "ops/reduce.h"
#include "ops/rule.h"

static tess_status permute_gradient(tess_node *node, tess_array *gradient) {
  const tess_axes *order = node->details;
  tess_axes back = {.count = order->count};
  for (int axis = 0; axis < order->count; axis++) back.axes[order->axes[axis]] = axis;
  return tess_node_give(node, 0, tess_permute(gradient, back));
}

tess_array *tess_permute(tess_array *x, tess_axes order) {
  TESS_OPERATION(x);
  uint32_t mask;
  TESS_TRY_HANDLE(tess_axes_resolve(x->shape, &order, &mask));
  if (order.count != x->shape.ndim) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "tess_permute takes all %d axes of shape %s, not %d",
                       x->shape.ndim, tess_shape_text(x->shape).text, order.count);
  }
  const tess_array *source = tess_operand_for_view(x);
  if (!source) return NULL;
  tess_spec spec = source->sharding->spec;
  tess_shape shape = x->shape;
  bool reorders = false;
  for (int axis = 0; axis < shape.ndim; axis++) {
    shape.dims[axis] = x->shape.dims[order.axes[axis]];
    spec.splits[axis] = source->sharding->spec.splits[order.axes[axis]];
    reorders |= order.axes[axis] != axis;
  }
  const tess_layout layout = tess_layout_permute(&source->layout, order.axes);
  tess_array *result = tess_array_view(source, shape, tess_sharding_for(source, shape, &spec),
                                       source->data, layout.strides);
  result->strided |= reorders;
  tess_lineage_permute(result, x, order);
  tess_node_set_linear(TESS_RECORD(result, permute_gradient, &order));
  return TESS_YIELD(tess_provenance_link(result, x, TESS_DERIVED_AS_VIEW));
}

static tess_status broadcast_gradient(tess_node *node, tess_array *gradient) {
  return tess_node_give(node, 0, tess_sum_to(gradient, node->inputs[0]->shape));
}

tess_array *tess_broadcast_to(tess_array *x, tess_shape shape) {
  TESS_OPERATION(x);
  tess_shape both;
  TESS_TRY_HANDLE(tess_shape_check(shape));
  TESS_TRY_HANDLE(tess_shape_broadcast(x->shape, shape, &both));
  if (!tess_shape_equal(both, shape)) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "shape %s does not broadcast to %s",
                       tess_shape_text(x->shape).text, tess_shape_text(shape).text);
  }
  tess_operand operand = {x, tess_labels_broadcast(x->shape, shape)};
  tess_rule rule;
  TESS_TRY_HANDLE(tess_rule_apply(&rule, &operand, 1));
  const tess_array *source = tess_operand_for_view(operand.array);
  tess_spec spec = rule.base;
  for (int axis = 0; axis < shape.ndim; axis++) spec.splits[axis] = rule.splits[axis];
  const tess_sharding *sharding = tess_sharding_for(source, shape, &spec);
  tess_box tile;
  tess_sharding_box(sharding, shape, ctx->rank, &tile);
  const tess_layout layout = tess_layout_broadcast(&source->layout, tile.shape);
  tess_array *result = tess_array_view(source, shape, sharding, source->data, layout.strides);
  result->strided |= !tess_shape_equal(shape, x->shape);
  tess_lineage_broadcast(result, x);
  tess_node_set_linear(TESS_RECORD_PLAIN(result, broadcast_gradient));
  return TESS_YIELD(tess_provenance_link(result, x, TESS_DERIVED_AS_VIEW));
}
