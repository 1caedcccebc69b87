/* Sorting chunks into requests and rounds, and turning a round into a plan. */
#include "io/schedule/schedule.h"

#include "device/staging.h"

/* The most that a round gives one channel, and the most that it moves in all through windows. */
enum { CHANNEL_ROUND_BYTES = 8 << 20, WINDOWED_ROUND_BYTES = 16 << 20 };

/* Every rank lists all of them, so they are small. A file has at most 2^30 chunks. */
typedef struct tess_staged_chunk {
  int32_t chunk; /* of its source */
  int32_t place; /* how many of the source's staged chunks its channel has before it */
  int32_t rank;
} staged_chunk;

static tess_local_shards shards_of(const tess_entry_source *source) {
  const bool global = source->array && source->holder < 0;
  return (tess_local_shards){.entry = source->entry,
                             .shape = source->shape,
                             .sharding = global ? source->array->sharding : NULL,
                             .holder = source->holder};
}

/* A restore reads a replicated chunk once, and the move that shares it out needs a source. */
static bool may_work_in_place(const tess_schedule *schedule, const tess_entry_source *source,
                              const tess_local_shards *shards) {
  const tess_array *array = source->array;
  if (!array) return true;
  return !schedule->options.stages_all && !array->strided && tess_buffer_on_host(array->buffer) &&
         array->dtype == source->entry->dtype &&
         !(schedule->options.restores && shards->replicated);
}

static bool needs_window(const tess_entry_source *source) {
  return source->array->buffer->space == TESS_SPACE_PAGEABLE;
}

/* At least four rounds fit the staging, so that one moves while the others meet the disk. */
static int64_t chunks_within(const tess_schedule *schedule, const tess_entry_source *source,
                             int64_t bytes) {
  const int64_t each = TESS_CHUNK_BYTES / tess_dtype_size(source->entry->dtype) *
                       tess_dtype_size(source->array->dtype);
  return tess_most(tess_least(schedule->options.staging_bytes / 4, bytes) / each, 1);
}

/* The chunk joins the last request, if that is from `first` on and leads up to it. */
static void add_chunk(tess_requests *list, int64_t first, tess_request chunk) {
  tess_request *last = list->count > first ? &list->items[list->count - 1] : NULL;
  if (last && last->source == chunk.source && last->run.chunk_count < TESS_REQUEST_CHUNKS &&
      last->run.chunk + last->run.chunk_count == chunk.run.chunk) {
    last->run.chunk_count++;
  } else {
    *TESS_PUSH(list->items, list->count) = chunk;
  }
}

static tess_request request_of(const tess_schedule *schedule, int64_t index, int64_t chunk) {
  const tess_entry_source *source = &schedule->sources[index];
  return (tess_request){source->entry,
                        {chunk, 1},
                        index,
                        source->array ? source->array->dtype : source->entry->dtype};
}

static void add_own(tess_schedule *schedule, int64_t index, int64_t chunk, int64_t position) {
  const tess_entry_source *source = &schedule->sources[index];
  tess_request request = request_of(schedule, index, chunk);
  char *base = source->array ? source->array->data : source->value;
  if (base) request.data = base + position * tess_dtype_size(request.dtype);
  add_chunk(&schedule->own, 0, request);
}

/* `places` has a zero for each rank, and is left so. */
static void sort_chunks(tess_schedule *schedule, int64_t index, const tess_local_shards *shards,
                        const int *ranks, int32_t *places) {
  const tess_entry_source *source = &schedule->sources[index];
  const bool in_place = may_work_in_place(schedule, source, shards);
  const int64_t chunks = tess_entry_chunks(source->entry);
  for (int32_t chunk = 0; chunk < chunks; chunk++) {
    const int rank = ranks[chunk];
    const tess_flat_range range = tess_run_range(source->entry, (tess_run){chunk, 1});
    const tess_flat_range held = tess_local_shards_share(shards, rank, range);
    if (!in_place || held.count < range.count) {
      *TESS_PUSH(schedule->staged_chunks, schedule->staged_chunk_count) =
          (staged_chunk){chunk, places[rank]++, rank};
    } else if (rank == schedule->ctx->rank) {
      add_own(schedule, index, chunk, held.start);
    }
  }
  for (int64_t chunk = 0; chunk < chunks; chunk++) places[ranks[chunk]] = 0;
}

static int by_round_and_rank(const void *left, const void *right, void *width) {
  const staged_chunk *a = left;
  const staged_chunk *b = right;
  const int64_t rounds_apart = a->place / *(int64_t *)width - b->place / *(int64_t *)width;
  if (rounds_apart != 0) return rounds_apart < 0 ? -1 : 1;
  if (a->rank != b->rank) return a->rank - b->rank;
  return a->place < b->place ? -1 : a->place > b->place;
}

/* What a staged chunk takes of this rank's staging. */
static int64_t staging_for(const tess_schedule *schedule, const tess_entry_source *source,
                           const staged_chunk *chunk) {
  const int rank = schedule->ctx->rank;
  const tess_flat_range range = tess_run_range(source->entry, (tess_run){chunk->chunk, 1});
  const tess_local_shards shards = shards_of(source);
  const int64_t in_window =
      needs_window(source) ? tess_local_shards_share(&shards, rank, range).count : 0;
  const int64_t in_buffer = chunk->rank == rank ? range.count : 0;
  return (in_window + in_buffer) * tess_dtype_size(source->array->dtype);
}

static void add_round(tess_schedule *schedule, int64_t source, int64_t chunk,
                      int64_t bytes_before) {
  *TESS_PUSH(schedule->rounds, schedule->round_count) =
      (tess_schedule_round){source, chunk, schedule->staged.count, bytes_before};
}

/* Of the source whose staged chunks begin at `first`. `total` is the sum for `bytes_before`. */
static void cut_rounds(tess_schedule *schedule, int64_t index, int64_t first, int64_t *total) {
  const tess_entry_source *source = &schedule->sources[index];
  staged_chunk *chunks = schedule->staged_chunks;
  const int64_t stop = schedule->staged_chunk_count;
  const int64_t most =
      needs_window(source) ? chunks_within(schedule, source, WINDOWED_ROUND_BYTES) : INT64_MAX;
  int64_t width = chunks_within(schedule, source, CHANNEL_ROUND_BYTES);
  qsort_r(chunks + first, stop - first, sizeof *chunks, by_round_and_rank, &width);
  for (int64_t at = first; at < stop;) {
    const int64_t start = at;
    const int64_t first_request = schedule->staged.count;
    add_round(schedule, index, start, *total);
    for (;
         at < stop && at - start < most && chunks[at].place / width == chunks[start].place / width;
         at++) {
      *total += staging_for(schedule, source, &chunks[at]);
      if (chunks[at].rank != schedule->ctx->rank) continue;
      add_chunk(&schedule->staged, first_request, request_of(schedule, index, chunks[at].chunk));
    }
  }
}

tess_schedule *tess_schedule_create(tess_context *ctx, tess_entry_source *sources, int64_t count,
                                    const tess_schedule_options *options) {
  tess_schedule *schedule = TESS_NEW(tess_schedule, 1);
  *schedule =
      (tess_schedule){.ctx = ctx, .options = *options, .sources = sources, .source_count = count};
  TESS_AUTO_FREE tess_local_shards *all_shards = TESS_NEW(tess_local_shards, count);
  for (int64_t i = 0; i < count; i++) all_shards[i] = shards_of(&sources[i]);
  const tess_assignment assignment = tess_assign_chunks(all_shards, count, options->channels);
  schedule->channel_lines = assignment.lines;

  TESS_AUTO_FREE int32_t *places = TESS_NEW(int32_t, ctx->rank_count);
  const int *ranks = assignment.ranks;
  int64_t total = 0;
  for (int64_t i = 0; i < count; i++) {
    const int64_t first = schedule->staged_chunk_count;
    sort_chunks(schedule, i, &all_shards[i], ranks, places);
    if (schedule->staged_chunk_count > first) cut_rounds(schedule, i, first, &total);
    ranks += tess_entry_chunks(sources[i].entry);
  }
  free(assignment.ranks);
  add_round(schedule, count, schedule->staged_chunk_count, total);
  schedule->round_count--;
  return schedule;
}

void tess_schedule_release(tess_schedule *schedule, int64_t stop) {
  for (; schedule->released < stop; schedule->released++) {
    tess_entry_source *source = &schedule->sources[schedule->released];
    tess_drop(TESS_TAKE(source->array));
    free(TESS_TAKE(source->value));
  }
}

void tess_schedule_free(tess_schedule *schedule) {
  for (int64_t i = 0; i < schedule->round_count; i++) tess_schedule_round_close(schedule, i);
  tess_schedule_release(schedule, schedule->source_count);
  free(schedule->sources);
  free(schedule->channel_lines);
  free(schedule->own.items);
  free(schedule->staged.items);
  free(schedule->staged_chunks);
  free(schedule->rounds);
  free(schedule);
}

int64_t tess_schedule_reach(const tess_schedule *schedule, int64_t first) {
  const int64_t most = schedule->rounds[first].bytes_before + schedule->options.staging_bytes;
  int64_t fits = tess_least(first + 1, schedule->round_count);
  for (int64_t last = schedule->round_count; fits < last;) {
    const int64_t middle = last - (last - fits) / 2;
    if (schedule->rounds[middle].bytes_before <= most) {
      fits = middle;
    } else {
      last = middle - 1;
    }
  }
  return fits;
}

int64_t tess_schedule_pace(const tess_schedule *schedule, int64_t rounds) {
  return schedule->own.count * rounds / schedule->round_count;
}

static int64_t bytes_in_memory(const tess_request *request) {
  return tess_run_range(request->entry, request->run).count * tess_dtype_size(request->dtype);
}

void tess_schedule_round_open(tess_schedule *schedule, int64_t index) {
  tess_schedule_round *round = &schedule->rounds[index];
  tess_request *requests = schedule->staged.items;
  int64_t bytes = 0;
  for (int64_t i = round->first_request; i < round[1].first_request; i++) {
    bytes += bytes_in_memory(&requests[i]);
  }
  round->buffer = tess_buffer_create(schedule->ctx->device, TESS_SPACE_PINNED, bytes);
  char *data = round->buffer->data;
  for (int64_t i = round->first_request; i < round[1].first_request; i++) {
    requests[i].data = data;
    data += bytes_in_memory(&requests[i]);
  }
}

/* A channel's buffer holds its ranges end to end, so the whole array's strides hold in each. */
static tess_tile_map *file_map(const tess_schedule *schedule, const tess_schedule_round *round) {
  const tess_entry_source *source = &schedule->sources[round->source];
  const staged_chunk *chunks = schedule->staged_chunks + round->first_chunk;
  const int64_t chunk_count = round[1].first_chunk - round->first_chunk;
  TESS_AUTO_FREE tess_placed_box *placed = NULL;
  int64_t count = 0;
  int64_t offset = 0;
  for (int64_t at = 0; at < chunk_count;) {
    const int rank = chunks[at].rank;
    if (at > 0 && chunks[at - 1].rank != rank) offset = 0;
    tess_run run = {chunks[at].chunk, 0};
    for (; at < chunk_count && chunks[at].rank == rank &&
           chunks[at].chunk == run.chunk + run.chunk_count;
         at++) {
      run.chunk_count++;
    }
    const tess_flat_range range = tess_run_range(source->entry, run);
    tess_box boxes[TESS_MAX_STRETCH_BOXES];
    const int cut = tess_box_stretch(source->shape, range.start, range.start + range.count, boxes);
    for (int i = 0; i < cut; i++) {
      *TESS_PUSH(placed, count) = (tess_placed_box){boxes[i], rank, offset};
      offset += tess_shape_count(boxes[i].shape);
    }
  }
  return tess_tile_map_from_boxes(source->shape, placed, count, schedule->ctx->rank_count);
}

static tess_tile_map *array_map(const tess_schedule *schedule, const tess_entry_source *source) {
  if (source->holder < 0) return tess_tile_map_of(source->array->sharding, source->shape);
  const tess_placed_box whole = {.box = {.shape = source->shape}, .rank = source->holder};
  return tess_tile_map_from_boxes(source->shape, &whole, 1, schedule->ctx->rank_count);
}

void tess_schedule_round_begin(tess_schedule *schedule, int64_t index) {
  tess_context *ctx = schedule->ctx;
  tess_schedule_round *round = &schedule->rounds[index];
  const tess_entry_source *source = &schedule->sources[round->source];
  const bool restores = schedule->options.restores;
  TESS_AUTO(tess_tile_map) in_array = array_map(schedule, source);
  TESS_AUTO(tess_tile_map) in_file = file_map(schedule, round);
  const tess_tile_map *maps[2] = {in_array, in_file};
  TESS_AUTO(tess_plan)
  plan = tess_plan_create(maps[restores], maps[!restores], ctx->topology, ctx->rank);

  tess_move_side sides[2] = {tess_array_side(source->array),
                             {.buffer = round->buffer,
                              .tile = tess_strided_row_major(round->buffer->data, source->shape),
                              .pooled = true}};
  if (needs_window(source)) {
    round->window = tess_window_open(source->array, plan, restores);
    if (!restores) tess_window_copy(&round->window, source->array);
    sides[0] = round->window.side;
  }
  round->move = tess_move_begin(ctx->executor, plan, source->array->dtype, &sides[restores],
                                &sides[!restores]);
}

void tess_schedule_round_await(tess_schedule *schedule, int64_t index) {
  tess_schedule_round *round = &schedule->rounds[index];
  tess_move_wait(round->move);
  tess_drop(TESS_TAKE(round->move));
  tess_device_finish(schedule->ctx->device);
  if (schedule->options.restores) {
    tess_window_copy(&round->window, schedule->sources[round->source].array);
  }
  tess_window_clear(&round->window);
}

void tess_schedule_round_close(tess_schedule *schedule, int64_t index) {
  tess_schedule_round *round = &schedule->rounds[index];
  tess_drop(TESS_TAKE(round->move));
  tess_drop(TESS_TAKE(round->buffer));
  tess_window_clear(&round->window);
}
