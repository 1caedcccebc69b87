/* A node's gradient: where its terms are kept, how they add up, and how a parameter's is read. */
#include "autograd/tape.h"
#include "core/dtype.h"

const tess_sharding *tess_node_plain(const tess_node *node) {
  tess_context *ctx = node->handle.context;
  const tess_sharding *settled = tess_sharding_settled(ctx, node->sharding);
  if (settled->spec.memory_kind == TESS_MEMORY_DEVICE) return settled;
  return tess_sharding_placed(ctx, settled, TESS_MEMORY_DEFAULT);
}

static const tess_sharding *with_partial(tess_context *ctx, const tess_sharding *sharding,
                                         uint32_t partial) {
  if (sharding->spec.partial == partial) return sharding;
  tess_spec spec = sharding->spec;
  spec.partial = partial;
  spec.reduction = TESS_SUM;
  return tess_sharding_in_scope(ctx, &spec);
}

/* The node's own splits. A sum stays pending over the mesh axes that those leave free. */
static const tess_sharding *home_of(const tess_node *node, const tess_spec *term) {
  tess_context *ctx = node->handle.context;
  const tess_sharding *home = tess_node_plain(node);
  if (!term->partial || term->reduction != TESS_SUM || home->form != TESS_FORM_GRID) return home;
  const uint32_t split_axes = tess_spec_split_axes(&home->spec);
  if (tess_mesh_same(home->spec.mesh, term->mesh)) {
    return with_partial(ctx, home, term->partial & ~split_axes);
  }
  if (split_axes || !tess_mesh_same_ranks(home->spec.mesh, term->mesh)) return home;
  return tess_sharding_in_scope(ctx, &(tess_spec){.mesh = term->mesh, .partial = term->partial});
}

void tess_node_receive(tess_node *node, tess_array *term) {
  tess_node_absorb(node);
  tess_array_arrive(term);
  const tess_scope scope = tess_scope_open(node->handle.context);
  node->incoming =
      tess_array_hold(tess_array_move_begin(term, home_of(node, &term->sharding->spec)));
  tess_scope_close(scope);
}

static void conform(tess_array *term, const tess_sharding *sharding) {
  if (tess_sharding_same(term->sharding, sharding)) return;
  tess_array *moved = tess_array_move(term, sharding);
  tess_array_assign(term, moved);
  tess_release(moved);
}

/* Of two terms in one sharding. The sum takes the buffer of either, if nothing else has it. */
static void add_into(tess_array *total, tess_array *term) {
  tess_context *ctx = tess_context_of(total);
  const bool swaps = !tess_array_is_sole_owner(total) && tess_array_is_sole_owner(term);
  tess_array *first = swaps ? term : total;
  tess_array *sum = tess_array_is_sole_owner(first)
                        ? first
                        : tess_array_create(ctx, total->dtype, total->shape, total->sharding);
  const tess_strided terms[] = {tess_array_strided(first),
                                tess_array_strided(swaps ? total : term)};
  const tess_combine box = {sum->layout.shape, tess_array_strided(sum), terms, 2};
  if (sum->count > 0) TESS_LAUNCH(ctx, combine, sum->dtype, TESS_SUM, &box, 1);
  if (sum != total) tess_array_assign(total, sum);
  total->strided = false;
}

void tess_node_absorb(tess_node *node) {
  if (!node->incoming) return;
  tess_context *ctx = node->handle.context;
  TESS_AUTO(tess_array) term = TESS_TAKE(node->incoming);
  tess_array_arrive(term);
  if (!node->gradient) {
    node->gradient = TESS_TAKE(term);
    return;
  }
  const tess_scope scope = tess_scope_open(ctx);
  tess_array *total = node->gradient;
  tess_array_arrive(total);
  const tess_spec *had = &total->sharding->spec, *got = &term->sharding->spec;
  const tess_sharding *common = had->partial ? total->sharding : term->sharding;
  if (tess_mesh_same(had->mesh, got->mesh)) {
    common = with_partial(ctx, common, had->partial | got->partial);
  }
  conform(total, common);
  conform(term, common);
  add_into(total, term);
  tess_scope_close(scope);
}

tess_array *tess_parameter_gradient(tess_array *parameter) {
  tess_node *node = parameter->node;
  tess_node_absorb(node);
  if (!node->gradient) return NULL;
  const tess_scope scope = tess_scope_open(node->handle.context);
  tess_array_arrive(node->gradient);
  conform(node->gradient, tess_node_plain(node));
  tess_array *contiguous = tess_array_contiguous(node->gradient);
  if (contiguous != node->gradient) tess_array_assign(node->gradient, contiguous);
  tess_scope_close(scope);
  return node->gradient;
}

static tess_status check_parameter(const tess_array *array, const char *operation) {
  if (!array) return tess_passed_null();
  if (array->node && !array->node->function) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "%s takes a parameter: an array that tess_track was given",
                   operation);
}

tess_status tess_track(tess_array *array) {
  if (!array) return tess_passed_null();
  TESS_ENTER(tess_context_of(array));
  TESS_TRY(tess_array_ready(array));
  if (!tess_dtype_is_float(array->dtype)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "only floats have gradients, not %s: cast it to f32",
                     tess_dtype_name(array->dtype));
  }
  if (!array->node) tess_node_attach(array, NULL, NULL, 0, NULL, 0);
  if (!array->node->function) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the array is a result of tracked arrays, so it cannot be a "
                   "parameter: track what tess_detach makes of it");
}

tess_array *tess_grad(tess_array *parameter) {
  TESS_TRY_HANDLE(check_parameter(parameter, __func__));
  tess_context *ctx = tess_context_of(parameter);
  TESS_ENTER(ctx);
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, &parameter, 1));
  const tess_sharding *sharding = tess_sharding_settled(ctx, parameter->sharding);
  tess_array *gradient = tess_parameter_gradient(parameter);
  if (!gradient) {
    gradient = tess_array_create(ctx, parameter->dtype, parameter->shape,
                                 tess_node_plain(parameter->node));
    tess_array_generate(gradient, TESS_SEQUENCE_CONSTANT, 0, 0);
  }
  return TESS_YIELD(tess_array_move(gradient, sharding));
}

tess_status tess_clear_grad(tess_array *parameter) {
  TESS_TRY(check_parameter(parameter, __func__));
  TESS_TRY(tess_array_check_write(parameter));
  tess_drop(TESS_TAKE(parameter->node->gradient));
  tess_drop(TESS_TAKE(parameter->node->incoming));
  return TESS_OK;
}
