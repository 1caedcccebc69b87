/* The reshards that a user asks for. */
#include <tessera/collectives.h>

#include "array/provenance.h"
#include "core/strides.h"
#include "ops/operand.h"

/* An opaque value has no index to move by, but may change its kind of memory. */
static tess_status check_move(tess_array *array, const tess_sharding *sharding) {
  tess_context *ctx = tess_context_of(array);
  TESS_TRY(TESS_CHECK_CALL(ctx, &array, 1, .sharding = sharding));
  TESS_TRY(tess_array_await(array));
  TESS_TRY(tess_array_check_new(ctx, array->dtype, array->shape, sharding));
  if (tess_sharding_same(tess_sharding_placed(ctx, array->sharding, sharding->spec.memory_kind),
                         sharding)) {
    return TESS_OK;
  }
  TESS_TRY(tess_array_ready(array));
  if (sharding->form != TESS_FORM_OPAQUE) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "an opaque sharding has no global index to move values "
                   "to: make such an array with tess_from_tile");
}

/* The tape and the provenance are written while the messages are on their way. */
static tess_array *reshard(const char *operation, tess_array *array, const tess_sharding *sharding,
                           bool waits) {
  if (!array) return tess_passed_null(), NULL;
  TESS_ENTER_ARRAY(tess_context_of(array), operation);
  TESS_TRY_HANDLE(check_move(array, sharding));
  array = tess_array_fetch(array);
  if (!array) return NULL;
  sharding = tess_sharding_effective(sharding);
  const tess_memory_kind memory_kind = sharding->spec.memory_kind;
  if (sharding->form == TESS_FORM_OPAQUE) return TESS_YIELD(tess_array_copy(array, memory_kind));
  tess_array *source = tess_operand_source(array, sharding);
  /* A move that is only begun would first copy the caller's memory. */
  tess_array *result = waits && source->wrapped ? tess_array_move(source, sharding)
                                                : tess_array_move_begin(source, sharding);
  if (result->wrapped) result = tess_array_copy(result, memory_kind);
  tess_node_set_linear(tess_tape_record(result, tess_pass_gradient, &array, 1, NULL, 0));
  tess_provenance_link_by_buffer(result, array);
  if (waits) tess_array_arrive(result);
  return TESS_YIELD(result);
}

tess_array *tess_reshard(tess_array *array, const tess_sharding *sharding) {
  return reshard(__func__, array, sharding, true);
}

tess_array *tess_reshard_begin(tess_array *array, const tess_sharding *sharding) {
  return reshard(__func__, array, sharding, false);
}

static tess_address_range addresses_of_tile(const tess_array *array) {
  if (array->count == 0) return (tess_address_range){0};
  return tess_addresses_of(array->data, tess_dtype_size(array->dtype), array->layout.shape,
                           array->layout.strides);
}

/* Collective. Whether they may on any rank: a copy moves by another route than the caller's memory
 * does, so all ranks make one or none. */
static bool may_share_memory(const tess_array *a, const tess_array *b) {
  const tess_address_range one = addresses_of_tile(a), other = addresses_of_tile(b);
  int64_t shares = one.start < other.stop && other.start < one.stop;
  tess_comm_all_reduce(tess_context_of(a)->comm, &shares, 1, TESS_MAX);
  return shares;
}

tess_status tess_reshard_into(tess_array *target, tess_array *source) {
  if (!target || !source) return tess_passed_null();
  TESS_ENTER(tess_context_of(target));
  TESS_TRY(tess_operands_ready(&source, 1));
  if (target->dtype != source->dtype || !tess_shape_equal(target->shape, source->shape)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "tess_reshard_into cannot write %s %s over %s %s",
                     tess_dtype_name(source->dtype), tess_shape_text(source->shape).text,
                     tess_dtype_name(target->dtype), tess_shape_text(target->shape).text);
  }
  TESS_TRY(tess_array_check_write(target));
  TESS_TRY(check_move(source, target->sharding));
  if (target->node && target->node->function) tess_drop(TESS_TAKE(target->node));
  if (target == source) return TESS_OK;
  source = tess_array_fetch(source);
  if (!source) return tess_passed_null();
  tess_lineage_overwrite(target, source);
  if (target->wrapped && source->wrapped && may_share_memory(target, source)) {
    source = tess_array_copy(source, TESS_MEMORY_DEFAULT);
  }
  tess_array_own(target, false);
  target->invalid = false;
  tess_array_move_into(target, source);
  return TESS_OK;
}

static tess_status prefetch(const char *operation, tess_array *const *arrays,
                            const tess_sharding *const *shardings, int count) {
  if (!arrays || !arrays[0] || !shardings) return tess_passed_null();
  tess_context *ctx = tess_context_of(arrays[0]);
  TESS_ENTER_AS(ctx, operation);
  for (int i = 0; i < count; i++) {
    TESS_TRY(tess_array_ready(arrays[i]));
    if (tess_context_of(arrays[i]) != ctx) {
      return tess_fail(TESS_ERROR_ARGUMENT, "%s has arrays of different contexts", operation);
    }
    TESS_TRY(check_move(arrays[i], shardings[i]));
  }
  /* An operation prefetches one array, and may run out of memory and go on: it leaves no batch. */
  if (count > 1) tess_executor_begin_batch(ctx->executor);
  for (int i = 0; i < count; i++) {
    /* Nothing would tell the copy of a write to the caller's memory. */
    if (arrays[i]->wrapped) continue;
    const tess_scope scope = tess_scope_open(ctx);
    tess_array_prefetch(arrays[i], shardings[i]);
    tess_scope_close(scope);
  }
  if (count > 1) tess_executor_end_batch(ctx->executor);
  return TESS_OK;
}

tess_status tess_prefetch(tess_array *x, const tess_sharding *sharding) {
  return prefetch(__func__, &x, &sharding, 1);
}

tess_status tess_prefetch_each(tess_array *const *arrays, const tess_sharding *const *shardings,
                               int count) {
  if (count < 0) return tess_fail(TESS_ERROR_ARGUMENT, "%s has a count of %d", __func__, count);
  return count == 0 ? TESS_OK : prefetch(__func__, arrays, shardings, count);
}
