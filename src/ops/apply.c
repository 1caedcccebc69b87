/* Kernels of the user's own, run on each rank's tiles. */
#include <tessera/apply.h>

#include "core/options.h"
#include "ops/operand.h"

static uint32_t distinguishing_axes(const tess_spec *spec) {
  return tess_spec_split_axes(spec) | spec->partial;
}

/* Whether each replica of the input meets the same set of the result's tiles. */
static bool lines_up(const tess_sharding *input, const tess_sharding *result) {
  if (input->form == TESS_FORM_GRID && result->form == TESS_FORM_GRID) {
    return tess_mesh_same(input->spec.mesh, result->spec.mesh);
  }
  tess_context *ctx = input->handle.context;
  return tess_sharding_same(tess_sharding_placed(ctx, input, result->spec.memory_kind), result);
}

/* Whether no rank earlier in the mesh holds the same tile, or term, as this one. */
static bool is_first_replica(const tess_array *array) {
  const tess_sharding *sharding = array->sharding;
  const tess_mesh *mesh = sharding->spec.mesh;
  const int position = mesh->positions[tess_context_of(array)->rank];
  if (sharding->form == TESS_FORM_IRREGULAR) {
    for (int earlier = 0; earlier < position; earlier++) {
      if (tess_box_equal(&sharding->boxes[earlier], &sharding->boxes[position])) return false;
    }
    return true;
  }
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    const bool replicates = !(distinguishing_axes(&sharding->spec) >> axis & 1);
    if (replicates && position / mesh->strides[axis] % mesh->sizes[axis] > 0) return false;
  }
  return true;
}

/* Where the ranks' parts of an input's gradient lie. If the two shardings do not line up, the parts
 * of all the input's replicas are summed, and only one replica of each result tile gives any. */
static const tess_sharding *sharding_of_parts(const tess_array *input, const tess_array *result) {
  tess_spec spec = input->sharding->spec;
  if (input->sharding->form != TESS_FORM_GRID) return input->sharding;
  const uint32_t summed = lines_up(input->sharding, result->sharding)
                              ? distinguishing_axes(&result->sharding->spec)
                              : (1U << spec.mesh->axis_count) - 1;
  spec.partial = summed & ~tess_spec_split_axes(&spec);
  return tess_sharding_for(input, input->shape, &spec);
}

static void clear(tess_array *array) {
  tess_context *ctx = tess_context_of(array);
  const tess_sharding *reachable = tess_sharding_reachable(ctx, array->sharding);
  if (reachable == array->sharding) {
    tess_array_generate(array, TESS_SEQUENCE_CONSTANT, 0, 0);
  } else {
    tess_array_copy_tile(array, tess_array_zeros(ctx, array->dtype, array->shape, reachable));
  }
}

static tess_status apply_gradient(tess_node *node, tess_array *gradient) {
  tess_context *ctx = tess_context_of(gradient);
  const tess_apply_options *options = node->details;
  const int count = node->input_count;
  const tess_array *result = node->saved[count];
  const tess_array *dy = tess_array_contiguous(
      tess_array_move(gradient, tess_sharding_reduced(ctx, result->sharding)));
  tess_array *parts[TESS_MAX_INPUTS] = {0};
  tess_tile inputs[TESS_MAX_INPUTS], part_tiles[TESS_MAX_INPUTS] = {0};
  for (int i = 0; i < count; i++) {
    const tess_array *input = node->saved[i];
    inputs[i] = tess_array_describe_tile(input);
    if (!node->inputs[i]) continue;
    parts[i] = tess_array_create(ctx, input->dtype, input->shape, sharding_of_parts(input, result));
    clear(parts[i]);
    part_tiles[i] = tess_array_describe_tile(parts[i]);
  }
  const tess_tile output = tess_array_describe_tile(result), dy_tile = tess_array_describe_tile(dy);
  tess_status mine = TESS_OK;
  if (result->held) {
    TESS_CALL_OUT;
    mine = options->gradient(inputs, &output, &dy_tile, part_tiles, options->argument);
  }
  TESS_TRY(tess_comm_agree(ctx->comm, mine));
  const bool repeats = result->held && !is_first_replica(result);
  for (int i = 0; i < count; i++) {
    if (!parts[i]) continue;
    if (repeats && !lines_up(node->saved[i]->sharding, result->sharding)) clear(parts[i]);
    TESS_TRY(tess_node_give(node, i, parts[i]));
  }
  return TESS_OK;
}

/* Passing nothing back would leave all that came before untrained, and say nothing. */
static tess_status refuse_gradient(tess_node *node, tess_array *gradient) {
  (void)node, (void)gradient;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the loss depends on a kernel that has no gradient: give tess_apply one, or "
                   "tess_detach its result");
}

static bool has_irregular_replicas(const tess_array *array) {
  if (array->sharding->form != TESS_FORM_IRREGULAR) return false;
  TESS_AUTO(tess_tile_map) map = tess_tile_map_of(array->sharding, array->shape);
  return map->list->most_replicas > 1;
}

static tess_status check_differentiable(tess_array *const *inputs, int count,
                                        const tess_sharding *result) {
  if (result->form == TESS_FORM_OPAQUE || result->spec.reduction != TESS_SUM) {
    tess_fail(TESS_ERROR_ARGUMENT,
              "a result that is opaque, or a pending maximum or minimum, has "
              "no gradient");
    return tess_sharding_blame(result, "does not suit tess_apply");
  }
  for (int i = 0; i < count; i++) {
    const tess_array *input = inputs[i];
    if (!input->node || lines_up(input->sharding, result) || !has_irregular_replicas(input))
      continue;
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "the gradient of tess_apply's input %d cannot be summed "
                     "over replicas of irregular tiles: reshard that input",
                     i);
  }
  return TESS_OK;
}

static tess_status prepare_inputs(tess_array **inputs, int count, tess_array **tiles) {
  for (int i = 0; i < count; i++) {
    TESS_TRY(tess_array_await(inputs[i]));
    if (tess_context_of(inputs[i]) != tess_context_of(inputs[0])) {
      return tess_fail(TESS_ERROR_ARGUMENT, "the inputs belong to different contexts");
    }
  }
  for (int i = 0; i < count; i++) {
    inputs[i] = tess_array_fetch_operand(inputs[i]);
    if (!inputs[i]) return tess_passed_null();
    TESS_TRY(tess_operand_finish_reduction(inputs[i]));
    tiles[i] = tess_array_contiguous(inputs[i]);
  }
  return TESS_OK;
}

tess_array *tess_apply(tess_tile_kernel kernel, tess_array *const *given, int count,
                       const tess_apply_options *options) {
  if (!given || count < 1 || count > TESS_MAX_INPUTS) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "tess_apply takes 1 to %d inputs, not %d",
                       TESS_MAX_INPUTS, given ? count : 0);
  }
  tess_array *inputs[TESS_MAX_INPUTS] = {0};
  for (int i = 0; i < count; i++) inputs[i] = given[i];
  if (!inputs[0]) return tess_passed_null(), NULL;
  tess_context *ctx = tess_context_of(inputs[0]);
  TESS_ENTER_ARRAY(ctx, __func__);
  tess_array *tiles[TESS_MAX_INPUTS] = {inputs[0]};
  TESS_TRY_HANDLE(prepare_inputs(inputs, count, tiles));
  if (!kernel) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "tess_apply was given no kernel");
  tess_apply_options asked;
  TESS_TRY_HANDLE(TESS_READ_OPTIONS(tess_apply_options, &asked, options));
  const tess_dtype dtype = asked.dtype ? asked.dtype : inputs[0]->dtype;
  const tess_shape shape = asked.shape ? *asked.shape : inputs[0]->shape;
  const tess_sharding *sharding = asked.sharding ? asked.sharding : inputs[0]->sharding;
  const tess_status fits = tess_array_check_new(ctx, dtype, shape, sharding);
  /* The shape of an opaque result is each rank's own, and may be wrong on one alone. */
  TESS_TRY_HANDLE(sharding->form == TESS_FORM_OPAQUE ? tess_comm_agree(ctx->comm, fits) : fits);
  sharding = tess_sharding_effective(sharding);
  const bool records = asked.gradient && tess_tape_wants(inputs, count);
  if (records) TESS_TRY_HANDLE(check_differentiable(inputs, count, sharding));

  tess_array *result = tess_array_create_together(ctx, dtype, shape, sharding);
  tess_tile described[TESS_MAX_INPUTS];
  for (int i = 0; i < count; i++) described[i] = tess_array_describe_tile(tiles[i]);
  const tess_tile output = tess_array_describe_tile(result);
  tess_status mine = TESS_OK;
  if (result->held) {
    TESS_CALL_OUT;
    mine = kernel(described, &output, asked.argument);
  }
  TESS_TRY_HANDLE(tess_comm_agree(ctx->comm, mine));
  if (records) {
    tess_node *node = tess_tape_record(result, apply_gradient, inputs, count, &asked, sizeof asked);
    for (int i = 0; i < count; i++) tess_node_save(node, tiles[i]);
    tess_node_save(node, result);
  } else if (sharding->form != TESS_FORM_OPAQUE) {
    tess_tape_record(result, refuse_gradient, inputs, count, NULL, 0);
  }
  return TESS_YIELD(result);
}
