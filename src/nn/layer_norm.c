/* Layer normalisation: one kernel where each row is whole, and sums across ranks where it is not.
 */
#include <tessera/nn.h>
#include <tessera/ops.h>

#include "ops/pointwise.h"
#include "ops/reduce.h"
#include "ops/rule.h"

enum { SAVED_X, SAVED_SCALE, SAVED_MEAN, SAVED_INVERSE_DEVIATION };

static tess_normalize call_on(const tess_array *x) {
  const tess_shape tile = x->layout.shape;
  return (tess_normalize){.dtype = x->dtype,
                          .rows = tess_shape_span(tile, 0, tile.ndim - 1),
                          .width = tile.dims[tile.ndim - 1],
                          .x = x->data};
}

static tess_status layer_norm_gradient(tess_node *node, tess_array *gradient) {
  tess_context *ctx = tess_context_of(gradient);
  const tess_array *x = node->saved[SAVED_X];
  const tess_spec *spec = &x->sharding->spec;
  const tess_array *dy = tess_operand_tile(gradient, spec);
  const tess_array *scale =
      tess_operand_tile(node->saved[SAVED_SCALE], &(tess_spec){.mesh = spec->mesh});
  if (!dy || !scale) return tess_passed_null();
  const tess_sharding *terms = tess_sharding_in_scope(
      ctx, &(tess_spec){.mesh = spec->mesh, .partial = tess_spec_split_axes(spec)});
  const tess_dtype wide = tess_dtype_widened(x->dtype);
  tess_array *gradients[] = {tess_array_create(ctx, x->dtype, x->shape, x->sharding),
                             tess_array_create(ctx, wide, scale->shape, terms),
                             tess_array_create(ctx, wide, scale->shape, terms)};
  tess_normalize call = call_on(x);
  call.scale = scale->data;
  call.mean = node->saved[SAVED_MEAN]->data;
  call.inverse_deviation = node->saved[SAVED_INVERSE_DEVIATION]->data;
  call.dy = dy->data;
  call.dx = gradients[0]->data;
  call.dscale = gradients[1]->data;
  call.dshift = gradients[2]->data;
  if (scale->count > 0) TESS_LAUNCH(ctx, layer_norm_backward, &call);
  for (int i = 0; i < TESS_COUNT(gradients); i++) TESS_TRY(tess_node_give(node, i, gradients[i]));
  return TESS_OK;
}

static tess_array *normalize_whole_rows(tess_array *const *arrays, double epsilon) {
  const tess_shape shape = arrays[0]->shape;
  const tess_labels rows = tess_labels_from(0, shape.ndim - 1), whole = tess_labels_from(0, 0);
  tess_operand operands[] = {{arrays[0], rows}, {arrays[1], whole}, {arrays[2], whole}};
  tess_rule rule;
  TESS_TRY_HANDLE(tess_rule_apply(&rule, operands, TESS_COUNT(operands)));
  const tess_array *x = tess_array_contiguous(operands[0].array);
  const tess_dtype wide = tess_dtype_widened(x->dtype);
  const tess_shape of_rows = tess_shape_of(shape.ndim - 1, shape.dims);
  tess_array *y = tess_rule_result(&rule, x->dtype, shape, rows, TESS_SUM);
  const tess_array *mean = tess_rule_result(&rule, wide, of_rows, rows, TESS_SUM);
  const tess_array *inverse_deviation = tess_rule_result(&rule, wide, of_rows, rows, TESS_SUM);
  tess_normalize call = call_on(x);
  call.epsilon = epsilon;
  call.scale = tess_array_contiguous(operands[1].array)->data;
  call.shift = tess_array_contiguous(operands[2].array)->data;
  call.y = y->data;
  call.mean = mean->data;
  call.inverse_deviation = inverse_deviation->data;
  if (y->count > 0) TESS_LAUNCH(rule.ctx, layer_norm, &call);

  tess_node *node = tess_tape_record(y, layer_norm_gradient, arrays, TESS_COUNT(operands), NULL, 0);
  tess_node_save(node, x);
  tess_node_save(node, arrays[1]);
  tess_node_save(node, mean);
  tess_node_save(node, inverse_deviation);
  return y;
}

static tess_array *normalize_split_rows(tess_array *x, tess_array *scale, tess_array *shift,
                                        double epsilon) {
  const tess_dtype wide = tess_dtype_widened(x->dtype);
  const uint32_t last = 1U << (x->shape.ndim - 1);
  tess_array *y = tess_cast_terms(tess_in_grid(x), wide);
  y = tess_sub(y, tess_mean_keeping(y, last));
  y = tess_mul(y, tess_rsqrt(tess_add_scalar(tess_mean_keeping(tess_square(y), last), epsilon)));
  y = tess_add(tess_mul(y, tess_cast_terms(scale, wide)), tess_cast_terms(shift, wide));
  return tess_cast_terms(y, x->dtype);
}

tess_array *tess_layer_norm(tess_array *x, tess_array *scale, tess_array *shift, double epsilon) {
  TESS_OPERATION(x, scale, shift);
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_FLOAT, operands, 3));
  const int last = x->shape.ndim - 1;
  if (last < 0 || !tess_shape_equal(scale->shape, TESS_SHAPE(x->shape.dims[last])) ||
      !tess_shape_equal(shift->shape, scale->shape)) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "tess_layer_norm takes x of [..., width], and a scale "
                       "and a shift of [width], not %s, %s and %s",
                       tess_shape_text(x->shape).text, tess_shape_text(scale->shape).text,
                       tess_shape_text(shift->shape).text);
  }
  if (!(epsilon >= 0)) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "tess_layer_norm takes an epsilon of 0 or more, not %g",
                       epsilon);
  }
  for (int i = 0; i < TESS_COUNT(operands); i++)
    TESS_TRY_HANDLE(tess_operand_finish_reduction(operands[i]));
  return TESS_YIELD(tess_axis_is_split(x, last) ? normalize_split_rows(x, scale, shift, epsilon)
                                                : normalize_whole_rows(operands, epsilon));
}
