/* Cross-entropy. Over a split vocabulary three numbers a row move, and the logits stay. */
#include <tessera/nn.h>
#include <tessera/ops.h>

#include "ops/reduce.h"
#include "ops/rule.h"

enum { SAVED_LOGITS, SAVED_TARGETS, SAVED_LOG_SUMS };

static tess_entropy call_on(const tess_array *logits, const tess_array *targets,
                            const tess_array *log_sums) {
  const int last = logits->shape.ndim - 1;
  return (tess_entropy){.dtype = logits->dtype,
                        .width = logits->layout.shape.dims[last],
                        .targets = {.data = targets->data,
                                    .dtype = targets->dtype,
                                    .count = targets->count,
                                    .first = logits->origin[last],
                                    .total = logits->shape.dims[last]},
                        .logits = logits->data,
                        .log_sums = log_sums->data};
}

/* The logits are a model's largest array, so their gradient takes their place if it can. */
static tess_status cross_entropy_gradient(tess_node *node, tess_array *gradient) {
  tess_context *ctx = tess_context_of(gradient);
  tess_array *logits = node->saved[SAVED_LOGITS];
  const tess_array *targets = node->saved[SAVED_TARGETS];
  const tess_array *dloss =
      tess_operand_tile(gradient, &(tess_spec){.mesh = logits->sharding->spec.mesh});
  if (!dloss) return tess_passed_null();
  tess_array *dlogits =
      tess_array_is_sole_owner(logits)
          ? tess_array_alias(logits)
          : tess_array_create(ctx, logits->dtype, logits->shape, logits->sharding);
  dlogits->strided = false;
  tess_entropy call = call_on(logits, targets, node->saved[SAVED_LOG_SUMS]);
  call.dloss = dloss->data;
  call.scale = 1 / (double)tess_shape_count(targets->shape);
  call.dlogits = dlogits->data;
  if (dlogits->count > 0) TESS_LAUNCH(ctx, cross_entropy_backward, &call);
  return tess_node_give(node, 0, dlogits);
}

/* The log sums of whole rows from those of their parts, which are held as a pending maximum. A row
 * whose greatest logit is infinite gets NaN, as in PyTorch, even if it has only one part. */
static tess_array *join_log_sums(tess_array *parts, const tess_sharding *as_sum) {
  const tess_sharding *plain = tess_sharding_reduced(tess_context_of(parts), parts->sharding);
  tess_array *own = tess_tile_as(parts, parts->shape, plain);
  tess_array *most = tess_reduced(parts);
  const tess_array *share = tess_exp(tess_sub(own, most));
  return tess_add(most, tess_log(tess_reduced(tess_tile_as(share, share->shape, as_sum))));
}

tess_array *tess_cross_entropy(tess_array *logits, tess_array *targets) {
  TESS_OPERATION(logits, targets);
  TESS_TRY_HANDLE(tess_operands_check(__func__, TESS_DOMAIN_FLOAT, operands, 1));
  TESS_TRY_HANDLE(tess_indices_check(__func__, targets));
  const tess_shape shape = targets->shape;
  if (logits->shape.ndim != shape.ndim + 1 ||
      !tess_shape_equal(tess_shape_of(shape.ndim, logits->shape.dims), shape)) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "tess_cross_entropy takes logits of [..., vocabulary] "
                       "and targets of [...], not %s and %s",
                       tess_shape_text(logits->shape).text, tess_shape_text(shape).text);
  }
  const tess_labels rows = tess_labels_from(0, shape.ndim);
  tess_operand placed[] = {{logits, tess_labels_from(0, shape.ndim + 1)}, {targets, rows}};
  tess_rule rule;
  TESS_TRY_HANDLE(tess_rule_apply(&rule, placed, 2));
  logits = tess_array_contiguous(placed[0].array);
  targets = tess_array_contiguous(placed[1].array);
  const tess_dtype wide = tess_dtype_widened(logits->dtype);
  tess_array *log_sums = tess_rule_result(&rule, wide, shape, rows, TESS_MAX);
  tess_array *picked = tess_rule_result(&rule, wide, shape, rows, TESS_SUM);
  tess_entropy call = call_on(logits, targets, log_sums);
  call.picked = picked->data;
  if (picked->count > 0) TESS_LAUNCH(ctx, cross_entropy, &call);

  log_sums = join_log_sums(log_sums, picked->sharding);
  const tess_reducing all = {TESS_SUM, (1U << shape.ndim) - 1};
  tess_array *total = tess_reduce_terms(tess_sub(log_sums, tess_reduced(picked)), all, NULL);
  tess_array *loss = tess_div_scalar(total, (double)tess_shape_count(shape));
  tess_node *node = TESS_RECORD_PLAIN(loss, cross_entropy_gradient);
  tess_node_save(node, logits);
  tess_node_save(node, targets);
  tess_node_save(node, log_sums);
  return TESS_YIELD(loss);
}
