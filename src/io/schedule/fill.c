/* Channels read and verify their chunks, in place or into rounds that the executor shares out. */
#include "io/schedule/fill.h"

#include "io/formats/reading.h"

typedef struct filling {
  tess_schedule *schedule;
  tess_thread_pool *pool;
  bool lane_by_lane;            /* since a format's own reads are quick only in rising order */
  int64_t opened, begun, ended; /* rounds */
} filling;

static void open_rounds(filling *fill) {
  const int64_t stop = tess_schedule_reach(fill->schedule, fill->ended);
  while (fill->opened < stop) tess_schedule_round_open(fill->schedule, fill->opened++);
  tess_thread_pool_offer(fill->pool, TESS_LANE_STAGED, fill->schedule->rounds[stop].first_request);
}

/* A rank sleeps only with no move in flight, since its peers would wait for it. */
static bool may_begin(const filling *fill) {
  if (fill->begun == fill->ended) return true;
  if (fill->begun == fill->opened || fill->begun - fill->ended == TESS_MOVES_AT_A_TIME)
    return false;
  return tess_thread_pool_done(fill->pool, TESS_LANE_STAGED) >=
         fill->schedule->rounds[fill->begun + 1].first_request;
}

/* After a failure a rank reads no more, but still takes part in every move. */
static void run_rounds(filling *fill) {
  tess_schedule *schedule = fill->schedule;
  while (fill->ended < schedule->round_count) {
    open_rounds(fill);
    if (may_begin(fill)) {
      tess_thread_pool_await(fill->pool, TESS_LANE_STAGED,
                             schedule->rounds[fill->begun + 1].first_request);
      tess_schedule_round_begin(schedule, fill->begun++);
    } else {
      tess_schedule_round_await(schedule, fill->ended);
      tess_schedule_round_close(schedule, fill->ended++);
      if (fill->lane_by_lane) continue;
      tess_thread_pool_keep_pace(fill->pool, TESS_LANE_OWN,
                                 tess_schedule_pace(schedule, fill->ended));
    }
  }
}

tess_status tess_fill(tess_file *file, tess_entry_source *sources, int64_t count,
                      int64_t *damaged) {
  tess_context *ctx = file->handle.context;
  const tess_schedule_options options = {
      .channels = {ctx->rank_count, ctx->rank_count, TESS_LAYOUT_BALANCED},
      .restores = true,
      .staging_bytes = TESS_STAGING_BYTES};
  TESS_AUTO(tess_schedule) schedule = tess_schedule_create(ctx, sources, count, &options);
  /* Kernels may still be using pinned arrays that are to be written in place. */
  tess_device_finish(ctx->device);
  tess_reading reading = {
      file, damaged, {[TESS_LANE_STAGED] = schedule->staged, [TESS_LANE_OWN] = schedule->own}};
  TESS_AUTO(tess_thread_pool) pool = NULL;
  TESS_TRY(tess_comm_agree(ctx->comm, tess_reading_start(&reading, &pool)));
  run_rounds(
      &(filling){.schedule = schedule, .pool = pool, .lane_by_lane = file->format->read != NULL});
  return tess_comm_agree(ctx->comm, tess_thread_pool_finish(pool));
}
