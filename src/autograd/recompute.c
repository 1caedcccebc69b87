/* A function that is taped only when the backward pass reaches it. */
#include "autograd/tape.h"
#include "core/dtype.h"
#include "core/shape.h"

typedef struct recomputation {
  tess_function function;
  void *argument;
} recomputation;

static tess_array *call_out(tess_function function, tess_array *x, void *argument) {
  TESS_CALL_OUT;
  return function(x, argument);
}

/* The new nodes are the latest of all, so the pass under way runs them next. */
static tess_status recompute_gradient(tess_node *node, tess_array *gradient) {
  const recomputation *again = node->details;
  tess_array *x = tess_array_alias(node->saved[0]);
  x->node = tess_retain(node->inputs[0]);
  tess_context_of(x)->scope->no_tape = false;
  TESS_HAND_OVER(tess_context_of(x));
  const tess_array *result = again->function(x, again->argument);
  if (!result) return tess_passed_null();
  if (result->dtype != node->dtype || !tess_shape_equal(result->shape, node->shape)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a recomputed function gave %s %s, and now gives %s %s",
                     tess_dtype_name(node->dtype), tess_shape_text(node->shape).text,
                     tess_dtype_name(result->dtype), tess_shape_text(result->shape).text);
  }
  return tess_node_give_to(node, result->node, gradient);
}

tess_array *tess_recompute(tess_function function, tess_array *x, void *argument) {
  if (!x) return tess_passed_null(), NULL;
  if (!function) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "tess_recompute was given no function");
  tess_context *ctx = tess_context_of(x);
  TESS_CATCH(ctx, NULL);
  const tess_scope scope = tess_scope_open(ctx);
  const bool records = !ctx->scope->no_tape;
  ctx->scope->no_tape = true;
  tess_array *result = call_out(function, x, argument);
  if (result) result = tess_array_alias(result);
  if (result && records && tess_dtype_is_float(result->dtype)) {
    const recomputation again = {function, argument};
    tess_node *node = tess_node_attach(result, recompute_gradient, &x, 1, &again, sizeof again);
    node->operation = __func__;
    tess_node_set_linear(node);
    tess_node_save(node, x);
  }
  return tess_scope_yield(scope, result);
}
