/* Labelled products as batches of matrices, and their gradients. */
#include "ops/contract.h"

#include <tessera/ops.h>

#include "core/integer.h"
#include "ops/pointwise.h"
#include "ops/reduce.h"

typedef struct label_list {
  int count;
  int labels[TESS_MAX_DIMS];
} label_list;

static int axis_with(const tess_array *array, const tess_labels *labels, int label) {
  for (int axis = 0; axis < array->shape.ndim; axis++) {
    if (labels->of[axis] == label) return axis;
  }
  return -1;
}

static uint32_t mask_of(const tess_operand *term) {
  uint32_t mask = 0;
  for (int axis = 0; axis < term->array->shape.ndim; axis++) {
    if (term->labels.of[axis] != TESS_WHOLE) mask |= 1U << term->labels.of[axis];
  }
  return mask;
}

/* Those of the term's labels whose bits are set, in its order. */
static label_list labels_in(const tess_operand *term, uint32_t mask) {
  label_list list = {0};
  for (int axis = 0; axis < term->array->shape.ndim; axis++) {
    const int label = term->labels.of[axis];
    if (label != TESS_WHOLE && mask >> label & 1) list.labels[list.count++] = label;
  }
  return list;
}

/* A tile with its axes in the order batch, rows, columns; and the extents of those three. */
typedef struct stack {
  tess_array *tile;
  tess_shape extents;
} stack;

static stack stack_of(const tess_operand *term, const label_list *const *lists) {
  const tess_array *array = term->array;
  tess_layout layout = {0};
  tess_shape extents = TESS_SHAPE(1, 1, 1);
  for (int group = 0; group < 3; group++) {
    for (int i = 0; i < lists[group]->count; i++) {
      const int axis = axis_with(array, &term->labels, lists[group]->labels[i]);
      layout.strides[layout.shape.ndim] = array->layout.strides[axis];
      layout.shape.dims[layout.shape.ndim++] = array->layout.shape.dims[axis];
      extents.dims[group] *= array->layout.shape.dims[axis];
    }
  }
  return (stack){tess_tile_under(array, &layout), extents};
}

/* False if the tile does not lie as the product kernel needs. */
static bool as_matrices(const stack *s, tess_matrices *matrices) {
  const int64_t rows = s->extents.dims[1], columns = s->extents.dims[2];
  tess_layout layout;
  if (!tess_layout_reshape(&s->tile->layout, s->extents, &layout)) return false;
  const int64_t batch_stride = s->extents.dims[0] > 1 ? layout.strides[0] : 0;
  const int64_t row_stride = layout.strides[1], column_stride = layout.strides[2];
  const int64_t least_row = tess_most(columns, 1), least_column = tess_most(rows, 1);
  if (s->tile->count == 0 ||
      ((columns == 1 || column_stride == 1) && (rows == 1 || row_stride >= columns))) {
    const bool is_free = rows == 1 || s->tile->count == 0;
    *matrices = (tess_matrices){s->tile->data, batch_stride, is_free ? least_row : row_stride, 1};
  } else if ((rows == 1 || row_stride == 1) && column_stride >= least_column) {
    *matrices = (tess_matrices){s->tile->data, batch_stride, 1, column_stride};
  } else {
    return false;
  }
  return batch_stride >= 0;
}

static tess_matrices factor(stack s) {
  tess_matrices matrices;
  if (as_matrices(&s, &matrices)) return matrices;
  s.tile = tess_array_copy(s.tile, TESS_MEMORY_DEFAULT);
  as_matrices(&s, &matrices);
  return matrices;
}

static void multiply_tiles(const tess_operand *a, const tess_operand *b, const tess_operand *c,
                           const void *bias) {
  tess_context *ctx = tess_context_of(c->array);
  const uint32_t in_a = mask_of(a), in_b = mask_of(b), in_c = mask_of(c);
  const label_list batch = labels_in(c, in_a & in_b), inner = labels_in(a, ~in_c);
  const label_list rows = labels_in(c, ~in_b), columns = labels_in(c, ~in_a);
  const stack left = stack_of(a, (const label_list *[]){&batch, &rows, &inner});
  const stack target = stack_of(c, (const label_list *[]){&batch, &rows, &columns});
  tess_product call = {.dtype = a->array->dtype,
                       .batch = target.extents.dims[0],
                       .m = target.extents.dims[1],
                       .n = target.extents.dims[2],
                       .k = left.extents.dims[2],
                       .a = factor(left),
                       .b = factor(stack_of(b, (const label_list *[]){&batch, &inner, &columns})),
                       .bias = bias,
                       .is_wide = c->array->dtype != a->array->dtype};
  stack written = target;
  if (!as_matrices(&target, &call.c)) {
    written.tile =
        tess_array_create(ctx, c->array->dtype, target.tile->shape, target.tile->sharding);
    as_matrices(&written, &call.c);
  }
  TESS_LAUNCH(ctx, product, &call);
  if (written.tile != target.tile) tess_array_copy_tile(target.tile, written.tile);
}

static tess_labels bias_labels(const tess_contraction *terms, int ndim) {
  tess_labels labels = {0};
  for (int axis = 0; axis < ndim; axis++) {
    labels.of[axis] = terms->result.of[terms->shape.ndim - ndim + axis];
  }
  return labels;
}

static tess_spec result_spec(const tess_rule *rule, const tess_contraction *terms) {
  return tess_rule_spec(rule, terms->shape.ndim, terms->result, TESS_SUM);
}

/* Of placed factors, which it releases, in their dtype or in its wide one. */
static tess_array *multiply(const tess_rule *rule, const tess_operand *factors,
                            const tess_contraction *terms, tess_dtype dtype, tess_array *bias) {
  tess_array *result = tess_rule_result(rule, dtype, terms->shape, terms->result, TESS_SUM);
  if (result->count > 0) {
    multiply_tiles(&factors[0], &factors[1], &(tess_operand){result, terms->result},
                   bias ? tess_array_contiguous(bias)->data : NULL);
  }
  tess_release(factors[0].array);
  tess_release(factors[1].array);
  return result;
}

static tess_array *product_of(tess_array *a, tess_array *b, tess_array *bias,
                              const tess_contraction *terms) {
  tess_operand operands[3] = {{a, terms->a}, {b, terms->b}, {bias}};
  if (bias) operands[2].labels = bias_labels(terms, bias->shape.ndim);
  tess_rule rule;
  TESS_TRY_HANDLE(tess_rule_apply(&rule, operands, bias ? 3 : 2));
  const tess_dtype dtype = a->dtype;
  bias = operands[2].array;
  if (tess_mesh_span(rule.base.mesh, result_spec(&rule, terms).partial) == 1) {
    tess_array *whole = multiply(&rule, operands, terms, dtype, bias);
    return bias ? tess_reduced(whole) : whole;
  }
  const bool widens = tess_needs_wide_terms(rule.ctx, dtype);
  tess_array *sum =
      multiply(&rule, operands, terms, widens ? tess_dtype_widened(dtype) : dtype, NULL);
  if (widens || bias) tess_array_finish_reduction(sum);
  if (bias) sum = tess_add(sum, tess_cast_terms(bias, sum->dtype));
  return tess_cast_terms(sum, dtype);
}

/* Gives one factor the product of the gradient and the other factor, which the node has saved. */
static tess_status give_factor(tess_node *node, int factor, tess_array *gradient) {
  const tess_contraction *forward = node->details;
  const tess_node *input = node->inputs[factor];
  const tess_contraction terms = {forward->result, factor == 0 ? forward->b : forward->a,
                                  factor == 0 ? forward->a : forward->b, input->shape};
  tess_operand operands[] = {{gradient, terms.a}, {node->saved[1 - factor], terms.b}};
  tess_rule rule;
  TESS_TRY(tess_rule_apply(&rule, operands, TESS_COUNT(operands)));
  const tess_spec spec = result_spec(&rule, &terms);
  const tess_dtype dtype = tess_node_term_dtype(input, &spec);
  return tess_node_give(node, factor, multiply(&rule, operands, &terms, dtype, NULL));
}

/* The weight arrives while its gradient is computed, which then travels while the activation's is.
 * Moves run in the order that they begin, so a later gather would wait for that gradient. */
static tess_status contract_gradient(tess_node *node, tess_array *gradient) {
  const tess_contraction *terms = node->details;
  tess_array_finish_reduction(gradient);
  if (node->inputs[0] && node->inputs[1]) {
    const tess_operand factors[] = {{gradient, terms->result}, {node->saved[1], terms->b}};
    tess_rule rule;
    TESS_TRY(tess_rule_choose(&rule, factors, 2, false));
    TESS_TRY(tess_rule_prefetch(&rule, &factors[1]));
  }
  if (node->inputs[1]) TESS_TRY(give_factor(node, 1, gradient));
  if (node->input_count == 3 && node->inputs[2]) {
    TESS_TRY(tess_node_give(node, 2, tess_sum_to(gradient, node->inputs[2]->shape)));
  }
  return node->inputs[0] ? give_factor(node, 0, gradient) : TESS_OK;
}

tess_array *tess_contract(tess_array *const *operands, int count, const tess_contraction *terms) {
  TESS_TRY_HANDLE(tess_shape_check(terms->shape));
  tess_array *a = operands[0], *b = operands[1];
  tess_array *result = product_of(a, b, count == 3 ? operands[2] : NULL, terms);
  tess_node *node =
      tess_tape_record(result, contract_gradient, operands, count, terms, sizeof *terms);
  tess_node_save(node, b->node ? a : NULL);
  tess_node_save(node, a->node ? b : NULL);
  return result;
}
