/* Causal attention. Each head of each sample is computed whole, on one rank. */
#include <tessera/nn.h>

#include "ops/rule.h"

enum { BATCH, HEADS };
enum { SAVED_QKV, SAVED_Y, SAVED_LOG_SUMS };

static tess_attend call_on(const tess_array *qkv, const tess_array *y, const tess_array *log_sums) {
  const int64_t *dims = y->layout.shape.dims;
  return (tess_attend){y->dtype, dims[0],   dims[1], dims[2],
                       dims[3],  qkv->data, y->data, log_sums->data};
}

static tess_status attention_gradient(tess_node *node, tess_array *gradient) {
  tess_context *ctx = tess_context_of(gradient);
  const tess_array *qkv = node->saved[SAVED_QKV], *y = node->saved[SAVED_Y];
  const tess_array *dy = tess_operand_tile(gradient, &y->sharding->spec);
  if (!dy) return tess_passed_null();
  tess_array *dqkv = tess_array_create(ctx, qkv->dtype, qkv->shape, qkv->sharding);
  tess_attend call = call_on(qkv, y, node->saved[SAVED_LOG_SUMS]);
  call.dy = dy->data;
  call.dqkv = dqkv->data;
  if (dqkv->count > 0) TESS_LAUNCH(ctx, attention_backward, &call);
  return tess_node_give(node, 0, dqkv);
}

/* Mesh axes that split what must be whole split the heads instead: an all-to-all, not a gather. */
static void give_the_rest_to_heads(tess_rule *rule, const tess_array *qkv) {
  const tess_spec *spec = &qkv->sharding->spec;
  const uint32_t displaced = tess_spec_split_axes(spec) & ~rule->taken;
  for (int axis = 0; axis < spec->mesh->axis_count; axis++) {
    if (!(displaced >> axis & 1)) continue;
    rule->splits[HEADS] = tess_split_within(rule->ctx, spec->mesh, &rule->splits[HEADS], axis);
  }
  rule->taken |= displaced;
}

tess_array *tess_causal_attention(tess_array *qkv) {
  TESS_OPERATION(qkv);
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_FLOAT, operands, 1));
  const int64_t *dims = qkv->shape.dims;
  if (qkv->shape.ndim != 5 || dims[2] != 3) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "tess_causal_attention takes [batch, sequence, 3, "
                       "heads, head], not %s",
                       tess_shape_text(qkv->shape).text);
  }
  tess_operand operand = {qkv, {{BATCH, TESS_WHOLE, TESS_WHOLE, HEADS, TESS_WHOLE}}};
  tess_rule rule;
  TESS_TRY_HANDLE(tess_rule_choose(&rule, &operand, 1, false));
  give_the_rest_to_heads(&rule, qkv);
  TESS_TRY_HANDLE(tess_rule_place(&rule, &operand, 1));
  const tess_array *tile = tess_array_contiguous(operand.array);
  tess_array *y =
      tess_rule_result(&rule, qkv->dtype, TESS_SHAPE(dims[0], dims[1], dims[3], dims[4]),
                       (tess_labels){{BATCH, TESS_WHOLE, HEADS, TESS_WHOLE}}, TESS_SUM);
  const tess_array *log_sums =
      tess_rule_result(&rule, tess_dtype_widened(qkv->dtype), TESS_SHAPE(dims[0], dims[3], dims[1]),
                       (tess_labels){{BATCH, HEADS, TESS_WHOLE}}, TESS_SUM);
  const tess_attend call = call_on(tile, y, log_sums);
  if (y->count > 0) TESS_LAUNCH(ctx, attention, &call);

  tess_node *node = TESS_RECORD_PLAIN(y, attention_gradient);
  tess_node_save(node, tile);
  tess_node_save(node, y);
  tess_node_save(node, log_sums);
  return TESS_YIELD(y);
}
