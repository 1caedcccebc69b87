/* Calls and moves in a form that is the same on every rank that makes them alike. */
#include "array/check.h"

#include <inttypes.h>
#include <xxhash.h>

#include "array/array.h"
#include "core/shape.h"

static void add(char **arguments, char *next) {
  char *longer = tess_format("%s%s%s", *arguments, **arguments ? ", " : "", next);
  free(next);
  free(*arguments);
  *arguments = longer;
}

/* An opaque value's shape is each rank's own. */
static char *describe(tess_dtype dtype, const tess_shape *shape, const tess_sharding *sharding) {
  TESS_AUTO_FREE char *placement = tess_sharding_describe(sharding);
  if (!shape || sharding->form == TESS_FORM_OPAQUE) return TESS_TAKE(placement);
  return tess_format("%s %s as %s", tess_dtype_name(dtype), tess_shape_text(*shape).text,
                     placement);
}

tess_status tess_check_call(tess_context *ctx, const tess_arguments *call) {
  TESS_AUTO_FREE char *arguments = TESS_NEW(char, 1);
  for (int i = 0; i < call->count; i++) {
    const tess_array *operand = call->operands[i];
    add(&arguments, describe(operand->dtype, &operand->shape, operand->sharding));
  }
  if (call->sharding) add(&arguments, describe(call->dtype, call->shape, call->sharding));
  if (call->seed) add(&arguments, tess_format("seed %" PRIu64, *call->seed));
  if (call->number) add(&arguments, tess_format("%.17g", *call->number));
  if (call->path) add(&arguments, tess_format("%s", call->path));
  TESS_AUTO_FREE char *words = tess_format("%s(%s)", ctx->comm->operation, arguments);
  return tess_comm_compare(ctx->comm, words);
}

static uint64_t hash_piece(const tess_piece *piece, int sender, int receiver) {
  const size_t bytes = (size_t)piece->shape.ndim * sizeof(int64_t);
  const uint64_t pair = (uint64_t)sender << 32 | (uint64_t)receiver;
  return XXH3_64bits_withSeed(piece->source.start, bytes,
                              XXH3_64bits_withSeed(piece->shape.dims, bytes, pair));
}

void tess_check_move(tess_context *ctx, const tess_plan *plan, const char *name) {
  tess_comm_check_step(ctx->comm, "the %s", name);
  uint64_t unmatched = 0;
  for (const tess_stage *stage = plan->stages; stage < plan->stages + plan->stage_count; stage++) {
    for (int64_t i = 0; i < stage->send_count; i++) {
      unmatched += hash_piece(&stage->sends[i], ctx->rank, stage->sends[i].peer);
    }
    for (int64_t i = 0; i < stage->receive_count; i++) {
      const tess_piece *piece = &stage->receives[i];
      if (piece->peer != ctx->rank) unmatched -= hash_piece(piece, piece->peer, ctx->rank);
    }
  }
  tess_comm_all_reduce(ctx->comm, (int64_t *)&unmatched, 1, TESS_SUM);
  if (unmatched == 0) return;
  tess_fatal(TESS_ERROR_ARGUMENT,
             "the ranks gave this call different arguments: in its %s, what they send is not what "
             "they expect",
             name);
}
