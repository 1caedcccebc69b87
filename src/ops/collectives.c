/* Moves by their usual names: each works out a target sharding, and reshards. */
#include <tessera/collectives.h>

#include "ops/reduce.h"

static tess_status find_axis(const char *operation, const tess_array *x, const char *name,
                             int *mesh_axis) {
  if (!name) return tess_fail(TESS_ERROR_ARGUMENT, "%s was given no mesh axis", operation);
  TESS_TRY(tess_array_check_named(operation, x));
  *mesh_axis = tess_mesh_find_axis(x->sharding->spec.mesh, name);
  return *mesh_axis < 0 ? tess_last_status() : TESS_OK;
}

/* What the mesh axis does to the array beforehand. */
typedef enum role { SPLITS, IS_PARTIAL } role;

/* An operation may already have done a 16-bit sum, so as not to round its terms. */
static uint32_t axes_in_role(const tess_array *x, role wanted) {
  const tess_spec *spec = &x->sharding->spec;
  if (wanted == SPLITS) return tess_spec_split_axes(spec);
  const bool may_be_done = tess_needs_wide_terms(tess_context_of(x), x->dtype);
  return may_be_done ? ~tess_spec_split_axes(spec) : spec->partial;
}

/* Takes the mesh axis out of that role, and has it split `axis`, or replicate if that is NULL. */
static tess_array *change_role(const char *operation, tess_array *x, const char *name, role had,
                               int *axis) {
  TESS_OPERATION_AS(operation, x);
  int mesh_axis = 0;
  TESS_TRY_HANDLE(find_axis(operation, x, name, &mesh_axis));
  if (axis) TESS_TRY_HANDLE(tess_axis_resolve(x->shape, axis));
  tess_spec spec = x->sharding->spec;
  const uint32_t bit = 1U << mesh_axis;
  if (!(axes_in_role(x, had) & bit)) {
    tess_fail(
        TESS_ERROR_ARGUMENT, "%s takes a mesh axis %s, and \"%s\" is not one", operation,
        had == SPLITS ? "that splits the array" : "over which a reduction is pending (partial)",
        name);
    tess_sharding_blame(x->sharding, "does not suit");
    return NULL;
  }
  spec.partial &= ~bit;
  if (!spec.partial) spec.reduction = TESS_SUM;
  for (int i = 0; i < x->shape.ndim; i++) {
    spec.splits[i] = tess_split_without(ctx, spec.mesh, &spec.splits[i], bit);
  }
  if (axis) spec.splits[*axis] = tess_split_within(ctx, spec.mesh, &spec.splits[*axis], mesh_axis);
  return TESS_YIELD(tess_reshard(x, tess_sharding_in_scope(ctx, &spec)));
}

tess_array *tess_all_gather(tess_array *x, const char *mesh_axis) {
  return change_role(__func__, x, mesh_axis, SPLITS, NULL);
}

tess_array *tess_all_to_all(tess_array *x, const char *mesh_axis, int axis) {
  return change_role(__func__, x, mesh_axis, SPLITS, &axis);
}

tess_array *tess_all_reduce(tess_array *x, const char *mesh_axis) {
  return change_role(__func__, x, mesh_axis, IS_PARTIAL, NULL);
}

tess_array *tess_reduce_scatter(tess_array *x, const char *mesh_axis, int axis) {
  return change_role(__func__, x, mesh_axis, IS_PARTIAL, &axis);
}

tess_array *tess_shift(tess_array *x, const char *mesh_axis, int64_t offset) {
  TESS_OPERATION(x);
  int axis = 0;
  TESS_TRY_HANDLE(find_axis(__func__, x, mesh_axis, &axis));
  tess_spec spec = x->sharding->spec;
  spec.mesh = tess_mesh_turned(ctx, spec.mesh, axis, 1, offset);
  return TESS_YIELD(tess_reshard(x, tess_sharding_in_scope(ctx, &spec)));
}

tess_array *tess_constrain(tess_array *x, const char *spec) {
  TESS_OPERATION(x);
  if (!spec) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "tess_constrain was given no spec");
  return TESS_YIELD(tess_reshard(x, tess_sharding_on_mesh_of(x, spec)));
}

/* It goes to the root's tile and its replicas. The details are that tile's box. */
static tess_status broadcast_gradient(tess_node *node, tess_array *gradient) {
  tess_context *ctx = tess_context_of(gradient);
  const tess_node *input = node->inputs[0];
  const tess_array *tile = tess_array_move(gradient, node->sharding);
  tess_array *whole = tess_array_zeros(ctx, tile->dtype, input->shape, tess_node_plain(input));
  tess_box own;
  tess_sharding_box(whole->sharding, whole->shape, ctx->rank, &own);
  if (tess_box_equal(&own, node->details)) tess_array_copy_tile(whole, tile);
  return tess_node_give(node, 0, whole);
}

tess_array *tess_broadcast(tess_array *x, int root) {
  if (!x) return tess_passed_null(), NULL;
  tess_context *ctx = tess_context_of(x);
  TESS_CALL(ctx, __func__);
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, &x, 1, .number = &(double){root}));
  TESS_TRY_HANDLE(tess_array_await(x));
  TESS_TRY_HANDLE(tess_group_check_member(ctx, root));
  x = tess_array_fetch(x);
  if (!x) return NULL;
  tess_array_finish_reduction(x);
  tess_box box;
  if (!tess_sharding_box(x->sharding, x->shape, root, &box)) {
    tess_fail(TESS_ERROR_ARGUMENT, "rank %d holds no tile to broadcast", root);
    tess_sharding_blame(x->sharding, "leaves the root out");
    return NULL;
  }
  const bool is_opaque = x->sharding->form == TESS_FORM_OPAQUE;
  if (is_opaque) tess_comm_broadcast(ctx->comm, &box, sizeof box, root);
  /* Only the root's view has values, so the others' strides do not matter. */
  const tess_array *source = ctx->rank == root ? tess_array_contiguous(x) : x;
  tess_array *tile = tess_tile_as(source, box.shape, tess_sharding_single(ctx, root));
  tile->strided = false;
  tile->wrapped = x->wrapped;
  tess_array *result = tess_reshard(tile, tess_sharding_replicated(ctx));
  tess_node_set_linear(tess_tape_record(result, broadcast_gradient, &x, 1, &box, sizeof box));
  return TESS_YIELD(result);
}
