/* The sharding rule of pointwise operations. They alone can keep irregular tiles as they are. */
#include "ops/pointwise.h"

#include "device/staging.h"
#include "ops/rule.h"

/* Terms that broadcast would be more to reduce afterwards than they are now. */
static bool are_like_terms(const tess_operand *operands, int count) {
  const tess_array *first = operands[0].array;
  const tess_spec *wanted = &first->sharding->spec;
  for (int i = 0; i < count; i++) {
    const tess_spec *spec = &operands[i].array->sharding->spec;
    if (!spec->partial || spec->reduction != TESS_SUM || spec->partial != wanted->partial ||
        !tess_mesh_same(spec->mesh, wanted->mesh) ||
        !tess_shape_equal(operands[i].array->shape, first->shape)) {
      return false;
    }
  }
  return true;
}

static tess_strided over_tile(const tess_array *operand, const tess_array *result) {
  const tess_layout layout = tess_layout_broadcast(&operand->layout, result->layout.shape);
  return tess_strided_of(operand->data, &layout);
}

/* An operand that broadcasts is replicated, since the boxes that it would need overlap. */
static tess_status place_irregular(tess_array *result, tess_array *operand, tess_strided *input) {
  tess_context *ctx = tess_context_of(result);
  const bool is_full = tess_shape_equal(operand->shape, result->shape);
  const tess_spec everywhere = {.mesh = result->sharding->spec.mesh};
  const tess_array *placed = tess_operand_move(
      operand, is_full ? result->sharding : tess_sharding_in_scope(ctx, &everywhere));
  if (!placed) return tess_passed_null();
  if (result->count == 0) return TESS_OK;
  if (is_full) {
    *input = over_tile(placed, result);
    return TESS_OK;
  }
  const tess_layout layout = tess_layout_broadcast(&placed->layout, result->shape);
  const tess_strided whole = tess_strided_of(placed->data, &layout);
  *input =
      tess_strided_at(&whole, result->shape.ndim, result->origin, tess_dtype_size(placed->dtype));
  return TESS_OK;
}

tess_status tess_pointwise_prepare(tess_pointwise *call, tess_dtype dtype,
                                   tess_array *const *operands, int count, bool is_linear) {
  *call = (tess_pointwise){0};
  tess_operand given[TESS_COUNT(call->inputs)] = {{operands[0]}};
  tess_strided *inputs[TESS_COUNT(call->inputs)] = {call->inputs};
  tess_shape shape = operands[0]->shape;
  int used = 1;
  for (int i = 1; i < count; i++) {
    if (!operands[i]) continue;
    TESS_TRY(tess_shape_broadcast(shape, operands[i]->shape, &shape));
    inputs[used] = &call->inputs[i];
    given[used++].array = operands[i];
  }
  for (int i = 0; i < used; i++)
    given[i].labels = tess_labels_broadcast(given[i].array->shape, shape);

  tess_rule rule;
  TESS_TRY(tess_rule_choose(&rule, given, used, is_linear && are_like_terms(given, used)));
  const tess_sharding *lead = rule.lead->sharding;
  if (lead->form == TESS_FORM_IRREGULAR && tess_shape_equal(rule.lead->shape, shape)) {
    call->result = tess_array_create_together(
        rule.ctx, dtype, shape, tess_sharding_placed(rule.ctx, lead, rule.base.memory_kind));
    tess_rule_place_rows(&rule, call->result, tess_labels_from(0, shape.ndim));
    for (int i = 0; i < used; i++)
      TESS_TRY(place_irregular(call->result, given[i].array, inputs[i]));
    return TESS_OK;
  }
  TESS_TRY(tess_rule_place(&rule, given, used));
  call->result = tess_rule_result(&rule, dtype, shape, tess_labels_from(0, shape.ndim), TESS_SUM);
  for (int i = 0; i < used; i++) *inputs[i] = over_tile(given[i].array, call->result);
  return TESS_OK;
}
