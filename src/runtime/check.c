/* Comparing the ranks' calls and moves. */
#include "runtime/check.h"

#include <xxhash.h>

tess_status tess_compare_call(tess_context *ctx, const char *arguments) {
  TESS_AUTO_FREE char *call = tess_format("%s(%s)", ctx->comm->operation, arguments);
  return tess_comm_compare(ctx->comm, call);
}

/* Of a piece of a joined plan, a rank need not know where it lies on the other. */
static uint64_t hash_piece(const tess_piece *piece, int sender, int receiver) {
  const size_t bytes = (size_t)piece->shape.ndim * sizeof(int64_t);
  const uint64_t pair = (uint64_t)sender << 32 | (uint64_t)receiver;
  if (piece->dtype) {
    const int64_t traits[] = {piece->dtype, piece->position, tess_shape_count(piece->shape)};
    return XXH3_64bits_withSeed(traits, sizeof traits, pair);
  }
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
