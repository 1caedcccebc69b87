/* The sharding rule that all operations share. */
#include "ops/rule.h"

#include <tessera/collectives.h>

tess_labels tess_labels_from(int first, int count) {
  tess_labels labels;
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) {
    labels.of[axis] = axis < count ? first + axis : TESS_WHOLE;
  }
  return labels;
}

tess_labels tess_labels_broadcast(tess_shape shape, tess_shape result) {
  const int added = result.ndim - shape.ndim;
  tess_labels labels = tess_labels_from(added, shape.ndim);
  for (int axis = 0; axis < shape.ndim; axis++) {
    if (shape.dims[axis] != result.dims[added + axis]) labels.of[axis] = TESS_WHOLE;
  }
  return labels;
}

static bool is_split(const tess_array *array) {
  return array->sharding->form == TESS_FORM_IRREGULAR ||
         tess_spec_split_axes(&array->sharding->spec);
}

/* The first operand. If that is not split, it can stay just as well on any mesh of its ranks. */
static const tess_array *lead_of(const tess_operand *operands, int count) {
  const tess_array *first = operands[0].array;
  for (int i = 0; i < count; i++) {
    const tess_array *array = operands[i].array;
    if (!tess_mesh_same_ranks(first->sharding->spec.mesh, array->sharding->spec.mesh)) continue;
    if (is_split(array)) return array;
  }
  return first;
}

void tess_rule_offer(tess_rule *rule, int label, const tess_mesh *mesh, const tess_split *split) {
  if (label == TESS_WHOLE || split->count == 0 || rule->splits[label].count > 0) return;
  if (!tess_mesh_same(mesh, rule->base.mesh)) return;
  rule->splits[label] = tess_split_without(rule->ctx, mesh, split, rule->taken);
  rule->taken |= tess_split_mask(&rule->splits[label]);
}

static void find_rows(tess_rule *rule, const tess_operand *operands, int count) {
  for (int i = 0; i < count && rule->row_count < TESS_MAX_OPERANDS; i++) {
    const int axis = tess_lineage_axis(operands[i].array);
    if (axis < 0) continue;
    rule->rows[rule->row_count++] =
        (struct tess_labelled_rows){operands[i].array->lineage, operands[i].labels.of[axis]};
  }
}

tess_status tess_rule_choose(tess_rule *rule, const tess_operand *operands, int count,
                             bool keeps_partial) {
  for (int i = 0; i < count && !keeps_partial; i++)
    TESS_TRY(tess_operand_finish_reduction(operands[i].array));
  const tess_array *lead = lead_of(operands, count);
  const tess_spec *spec = &lead->sharding->spec;
  *rule = (tess_rule){.ctx = tess_context_of(lead),
                      .lead = lead,
                      .base = {.mesh = spec->mesh,
                               .partial = spec->partial,
                               .reduction = spec->reduction,
                               .memory_kind = tess_compute_memory(spec->memory_kind)},
                      .taken = spec->partial};
  find_rows(rule, operands, count);
  for (int i = 0; i < count; i++) {
    const tess_spec grid = tess_grid_of(operands[i].array->sharding);
    for (int axis = 0; axis < operands[i].array->shape.ndim; axis++) {
      tess_rule_offer(rule, operands[i].labels.of[axis], grid.mesh, &grid.splits[axis]);
    }
  }
  return TESS_OK;
}

static tess_spec spec_of(const tess_rule *rule, const tess_labels *labels, int ndim) {
  tess_spec spec = rule->base;
  for (int axis = 0; axis < ndim; axis++) {
    if (labels->of[axis] != TESS_WHOLE) spec.splits[axis] = rule->splits[labels->of[axis]];
  }
  return spec;
}

tess_status tess_rule_place(const tess_rule *rule, tess_operand *operands, int count) {
  for (int i = 0; i < count; i++) {
    tess_array *array = operands[i].array;
    const tess_spec spec = spec_of(rule, &operands[i].labels, array->shape.ndim);
    operands[i].array = tess_operand_move(array, tess_sharding_for(array, array->shape, &spec));
    if (!operands[i].array) return tess_passed_null();
  }
  return TESS_OK;
}

tess_status tess_rule_prefetch(const tess_rule *rule, const tess_operand *operand) {
  tess_array *array = operand->array;
  const tess_spec spec = spec_of(rule, &operand->labels, array->shape.ndim);
  const tess_sharding *sharding = tess_sharding_for(array, array->shape, &spec);
  return sharding == array->sharding ? TESS_OK : tess_prefetch(array, sharding);
}

tess_status tess_rule_apply(tess_rule *rule, tess_operand *operands, int count) {
  TESS_TRY(tess_rule_choose(rule, operands, count, false));
  return tess_rule_place(rule, operands, count);
}

/* Rows that the result keeps come first, and among those, rows that are not guessed. */
void tess_rule_place_rows(const tess_rule *rule, tess_array *result, tess_labels labels) {
  for (int i = 0; i < rule->row_count; i++) {
    const struct tess_labelled_rows *rows = &rule->rows[i];
    int axis = rows->label == TESS_WHOLE ? -1 : result->shape.ndim - 1;
    while (axis >= 0 && labels.of[axis] != rows->label) axis--;
    if (axis >= 0 || i == 0) tess_lineage_place(result, rows->lineage, axis);
    if (axis >= 0 && !rows->lineage.guessed) return;
  }
}

tess_spec tess_rule_spec(const tess_rule *rule, int ndim, tess_labels labels,
                         tess_reduction reduction) {
  tess_spec spec = spec_of(rule, &labels, ndim);
  spec.partial = rule->taken & ~tess_spec_split_axes(&spec);
  spec.reduction = reduction;
  return spec;
}

tess_array *tess_rule_result(const tess_rule *rule, tess_dtype dtype, tess_shape shape,
                             tess_labels labels, tess_reduction reduction) {
  const tess_spec spec = tess_rule_spec(rule, shape.ndim, labels, reduction);
  tess_array *result = tess_array_create_together(rule->ctx, dtype, shape,
                                                  tess_sharding_for(rule->lead, shape, &spec));
  tess_rule_place_rows(rule, result, labels);
  return result;
}
