/* Moving an array's values into another sharding, or under any tile map. */
#include "array/array.h"
#include "move/plan_cache.h"

#include "core/shape.h"

/* The term that adds nothing, and keeps the sign of a zero. */
static void fill_with_nothing(tess_array *target) {
  const double nothing = -0.0;
  if (tess_layout_is_contiguous(&target->layout)) {
    tess_array_generate(target, TESS_SEQUENCE_CONSTANT, nothing, 0);
    return;
  }
  tess_context *ctx = tess_context_of(target);
  int64_t element = 0;
  tess_convert_element(ctx, target->dtype, &element, TESS_F64, &nothing);
  const tess_copy fill = {target->layout.shape, tess_array_strided(target), {&element}};
  tess_device_upload(ctx->device, tess_dtype_size(target->dtype), &fill);
}

static tess_move *begin_plan(const tess_plan *plan, tess_array *target, tess_array *source) {
  if (plan->zeroes_target && target->count > 0) fill_with_nothing(target);
  const tess_move_side from = tess_array_side(tess_array_reachable(source));
  const tess_move_side to = tess_array_side(target);
  return tess_move_begin(tess_context_of(target)->executor, plan, target->dtype, &from, &to);
}

static const tess_plan *plan_for(const tess_array *array, const tess_sharding *sharding) {
  return tess_plan_between(tess_context_of(array)->plans, array->sharding, sharding, array->shape);
}

bool tess_array_stays_local(const tess_array *array, const tess_sharding *sharding) {
  return array->sharding == sharding || plan_for(array, sharding)->pattern <= TESS_PATTERN_LOCAL;
}

tess_status tess_array_forbid_move(const tess_array *array, const tess_sharding *sharding) {
  TESS_AUTO_FREE char *from = tess_sharding_describe(array->sharding);
  TESS_AUTO_FREE char *to = tess_sharding_describe(sharding);
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "this scope forbids implicit reshards, and an operand %s %s "
                   "would move from %.200s to %.200s",
                   tess_dtype_name(array->dtype), tess_shape_text(array->shape).text, from, to);
}

void tess_array_move_into(tess_array *target, tess_array *source) {
  tess_drop(TESS_TAKE(target->prefetched));
  if (target->wrapped && target->buffer == source->buffer) {
    source = tess_array_copy(source, TESS_MEMORY_DEFAULT);
  }
  if (target == source) return;
  if (target->buffer->space == TESS_SPACE_PAGEABLE) {
    const tess_sharding *on_device =
        tess_sharding_placed(tess_context_of(target), target->sharding, TESS_MEMORY_DEFAULT);
    tess_array_copy_tile(target, tess_array_move(source, on_device));
    return;
  }
  tess_move *move = begin_plan(plan_for(source, target->sharding), target, source);
  tess_move_wait(move);
  tess_drop(move);
}

/* Two shardings may have the same tiles on one rank count alone. Sharing the caller's memory
 * between them would let the rank count show. */
static bool can_share(const tess_array *array, const tess_sharding *sharding) {
  if (array->wrapped && !tess_sharding_same(array->sharding, sharding)) return false;
  return tess_space_of(tess_context_of(array), sharding->spec.memory_kind) == array->buffer->space;
}

static tess_array *start(tess_array *array, const tess_sharding *sharding, bool overlaps) {
  const tess_plan *plan = plan_for(array, sharding);
  const bool stays = plan->pattern == TESS_PATTERN_IDENTITY;
  if (stays && can_share(array, sharding)) {
    return tess_array_view(array, array->shape, sharding, array->data, array->layout.strides);
  }
  tess_array *result =
      tess_array_create_together(tess_context_of(array), array->dtype, array->shape, sharding);
  if (stays) {
    tess_array_copy_tile(result, array);
  } else if (result->buffer->space == TESS_SPACE_PAGEABLE) {
    tess_array_move_into(result, array);
  } else {
    /* Nothing tells of a write to the caller's memory, so a move that outlasts the call copies. */
    if (overlaps && array->wrapped) array = tess_array_copy(array, TESS_MEMORY_DEFAULT);
    result->arriving = begin_plan(plan, result, array);
    tess_move_let_overtake(result->arriving);
  }
  return result;
}

tess_array *tess_array_move_begin(tess_array *array, const tess_sharding *sharding) {
  return start(array, sharding, true);
}

tess_array *tess_array_move(tess_array *array, const tess_sharding *sharding) {
  tess_array *result = start(array, sharding, false);
  tess_array_arrive(result);
  return result;
}

void tess_array_finish_reduction(tess_array *array) {
  if (!array->sharding->spec.partial) return;
  tess_context *ctx = tess_context_of(array);
  const tess_scope scope = tess_scope_open(ctx);
  tess_array_arrive(array);
  tess_array_assign(array, tess_array_move(array, tess_sharding_reduced(ctx, array->sharding)));
  tess_scope_close(scope);
}

void tess_array_move_by(tess_array *source, const tess_plan *plan, tess_buffer *buffer,
                        tess_strided tile) {
  const tess_move_side from = tess_array_side(tess_array_reachable(source));
  tess_move_run(tess_context_of(source)->executor, plan, source->dtype, &from,
                &(tess_move_side){.buffer = buffer, .tile = tile, .pooled = true});
}

void tess_array_move_to_map(tess_array *source, const tess_tile_map *map, tess_buffer *buffer,
                            tess_strided tile) {
  tess_plan_cache *plans = tess_context_of(source)->plans;
  tess_array_move_by(source, tess_plan_to_windows(plans, source->sharding, map), buffer, tile);
}
