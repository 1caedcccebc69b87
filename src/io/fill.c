/* Channels read and verify their tiles, in place or into rounds that the executor shares out. */
#include "io/fill.h"

#include "io/reading.h"

typedef struct filling {
  tess_transfer *transfer;
  tess_crew *crew;
  bool lane_by_lane;            /* since a format's own reads are quick only in rising order */
  int64_t opened, begun, ended; /* rounds */
} filling;

static void open_rounds(filling *fill) {
  const int64_t stop = tess_transfer_reach(fill->transfer, fill->ended);
  while (fill->opened < stop) tess_round_open(fill->transfer, fill->opened++);
  tess_crew_offer(fill->crew, TESS_LANE_STAGED, fill->transfer->rounds[stop].first_portion);
}

/* A rank sleeps only with no move in flight, since its peers would wait for it. */
static bool may_begin(const filling *fill) {
  if (fill->begun == fill->ended) return true;
  if (fill->begun == fill->opened || fill->begun - fill->ended == TESS_MOVES_AT_A_TIME)
    return false;
  return tess_crew_done(fill->crew, TESS_LANE_STAGED) >=
         fill->transfer->rounds[fill->begun + 1].first_portion;
}

/* After a failure a rank reads no more, but still takes part in every move. */
static void run_rounds(filling *fill) {
  tess_transfer *transfer = fill->transfer;
  while (fill->ended < transfer->round_count) {
    open_rounds(fill);
    if (may_begin(fill)) {
      tess_crew_await(fill->crew, TESS_LANE_STAGED,
                      transfer->rounds[fill->begun + 1].first_portion);
      tess_round_begin(transfer, fill->begun++);
    } else {
      tess_round_await(transfer, fill->ended);
      tess_round_close(transfer, fill->ended++);
      if (fill->lane_by_lane) continue;
      tess_crew_keep_pace(fill->crew, TESS_LANE_OWN, tess_transfer_pace(transfer, fill->ended));
    }
  }
}

tess_status tess_fill(tess_file *file, tess_parcel *parcels, int64_t count, int64_t *damaged) {
  tess_context *ctx = file->handle.context;
  const tess_transfer_options options = {
      .channels = {ctx->rank_count, ctx->rank_count, TESS_LAYOUT_BALANCED},
      .restores = true,
      .staging_bytes = TESS_STAGING_BYTES};
  TESS_AUTO(tess_transfer) transfer = tess_transfer_create(ctx, parcels, count, &options);
  /* Kernels may still be using pinned arrays that are to be written in place. */
  tess_device_finish(ctx->device);
  tess_reading reading = {
      file, damaged, {[TESS_LANE_STAGED] = transfer->staged, [TESS_LANE_OWN] = transfer->own}};
  TESS_AUTO(tess_crew) crew = NULL;
  TESS_TRY(tess_comm_agree(ctx->comm, tess_reading_start(&reading, &crew)));
  run_rounds(
      &(filling){.transfer = transfer, .crew = crew, .lane_by_lane = file->format->read != NULL});
  return tess_comm_agree(ctx->comm, tess_crew_finish(crew));
}
