/* Sorting tiles into portions and rounds, and turning a round into a plan. */
#include "io/transfer.h"

#include "device/staging.h"

/* The most that a round gives one channel, and the most that it moves in all through windows. */
enum { CHANNEL_ROUND_BYTES = 8 << 20, WINDOWED_ROUND_BYTES = 16 << 20 };

/* Every rank lists all of them, so they are small. A file has at most 2^30 tiles. */
typedef struct tess_staged_tile {
  int32_t tile;  /* of its parcel */
  int32_t place; /* how many of the parcel's staged tiles its channel has before it */
  int32_t rank;
} staged_tile;

static tess_holding holding_of(const tess_parcel *parcel) {
  const bool global = parcel->array && parcel->holder < 0;
  return (tess_holding){.entry = parcel->entry,
                        .shape = parcel->shape,
                        .sharding = global ? parcel->array->sharding : NULL,
                        .holder = parcel->holder};
}

/* A restore reads a replicated tile once, and the move that shares it out needs a source. */
static bool may_work_in_place(const tess_transfer *transfer, const tess_parcel *parcel,
                              const tess_holding *holding) {
  const tess_array *array = parcel->array;
  if (!array) return true;
  return !transfer->options.stages_all && !array->strided && tess_buffer_on_host(array->buffer) &&
         array->dtype == parcel->entry->dtype &&
         !(transfer->options.restores && holding->replicated);
}

static bool needs_window(const tess_parcel *parcel) {
  return parcel->array->buffer->space == TESS_SPACE_PAGEABLE;
}

/* At least four rounds fit the staging, so that one moves while the others meet the disk. */
static int64_t tiles_within(const tess_transfer *transfer, const tess_parcel *parcel,
                            int64_t bytes) {
  const int64_t each = TESS_TILE_BYTES / tess_dtype_size(parcel->entry->dtype) *
                       tess_dtype_size(parcel->array->dtype);
  return tess_most(tess_least(transfer->options.staging_bytes / 4, bytes) / each, 1);
}

/* The tile joins the last portion, if that is from `first` on and leads up to it. */
static void add_tile(tess_portions *list, int64_t first, tess_portion tile) {
  tess_portion *last = list->count > first ? &list->items[list->count - 1] : NULL;
  if (last && last->parcel == tile.parcel && last->run.tile_count < TESS_PORTION_TILES &&
      last->run.tile + last->run.tile_count == tile.run.tile) {
    last->run.tile_count++;
  } else {
    *TESS_PUSH(list->items, list->count) = tile;
  }
}

static tess_portion portion_of(const tess_transfer *transfer, int64_t index, int64_t tile) {
  const tess_parcel *parcel = &transfer->parcels[index];
  return (tess_portion){
      parcel->entry, {tile, 1}, index, parcel->array ? parcel->array->dtype : parcel->entry->dtype};
}

static void add_own(tess_transfer *transfer, int64_t index, int64_t tile, int64_t position) {
  const tess_parcel *parcel = &transfer->parcels[index];
  tess_portion portion = portion_of(transfer, index, tile);
  char *base = parcel->array ? parcel->array->data : parcel->value;
  if (base) portion.data = base + position * tess_dtype_size(portion.dtype);
  add_tile(&transfer->own, 0, portion);
}

/* `places` has a zero for each rank, and is left so. */
static void sort_tiles(tess_transfer *transfer, int64_t index, const tess_holding *holding,
                       const int *ranks, int32_t *places) {
  const tess_parcel *parcel = &transfer->parcels[index];
  const bool in_place = may_work_in_place(transfer, parcel, holding);
  const int64_t tiles = tess_entry_tiles(parcel->entry);
  for (int32_t tile = 0; tile < tiles; tile++) {
    const int rank = ranks[tile];
    const tess_stretch stretch = tess_run_stretch(parcel->entry, (tess_run){tile, 1});
    const tess_stretch held = tess_holding_share(holding, rank, stretch);
    if (!in_place || held.count < stretch.count) {
      *TESS_PUSH(transfer->staged_tiles, transfer->staged_tile_count) =
          (staged_tile){tile, places[rank]++, rank};
    } else if (rank == transfer->ctx->rank) {
      add_own(transfer, index, tile, held.start);
    }
  }
  for (int64_t tile = 0; tile < tiles; tile++) places[ranks[tile]] = 0;
}

static int by_round_and_rank(const void *left, const void *right, void *width) {
  const staged_tile *a = left;
  const staged_tile *b = right;
  const int64_t rounds_apart = a->place / *(int64_t *)width - b->place / *(int64_t *)width;
  if (rounds_apart != 0) return rounds_apart < 0 ? -1 : 1;
  if (a->rank != b->rank) return a->rank - b->rank;
  return a->place < b->place ? -1 : a->place > b->place;
}

/* What a staged tile takes of this rank's staging. */
static int64_t staging_for(const tess_transfer *transfer, const tess_parcel *parcel,
                           const staged_tile *tile) {
  const int rank = transfer->ctx->rank;
  const tess_stretch stretch = tess_run_stretch(parcel->entry, (tess_run){tile->tile, 1});
  const tess_holding holding = holding_of(parcel);
  const int64_t in_window =
      needs_window(parcel) ? tess_holding_share(&holding, rank, stretch).count : 0;
  const int64_t in_buffer = tile->rank == rank ? stretch.count : 0;
  return (in_window + in_buffer) * tess_dtype_size(parcel->array->dtype);
}

static void add_round(tess_transfer *transfer, int64_t parcel, int64_t tile, int64_t bytes_before) {
  *TESS_PUSH(transfer->rounds, transfer->round_count) =
      (tess_round){parcel, tile, transfer->staged.count, bytes_before};
}

/* Of the parcel whose staged tiles begin at `first`. `total` is the sum for `bytes_before`. */
static void cut_rounds(tess_transfer *transfer, int64_t index, int64_t first, int64_t *total) {
  const tess_parcel *parcel = &transfer->parcels[index];
  staged_tile *tiles = transfer->staged_tiles;
  const int64_t stop = transfer->staged_tile_count;
  const int64_t most =
      needs_window(parcel) ? tiles_within(transfer, parcel, WINDOWED_ROUND_BYTES) : INT64_MAX;
  int64_t width = tiles_within(transfer, parcel, CHANNEL_ROUND_BYTES);
  qsort_r(tiles + first, stop - first, sizeof *tiles, by_round_and_rank, &width);
  for (int64_t at = first; at < stop;) {
    const int64_t start = at;
    const int64_t first_portion = transfer->staged.count;
    add_round(transfer, index, start, *total);
    for (; at < stop && at - start < most && tiles[at].place / width == tiles[start].place / width;
         at++) {
      *total += staging_for(transfer, parcel, &tiles[at]);
      if (tiles[at].rank != transfer->ctx->rank) continue;
      add_tile(&transfer->staged, first_portion, portion_of(transfer, index, tiles[at].tile));
    }
  }
}

tess_transfer *tess_transfer_create(tess_context *ctx, tess_parcel *parcels, int64_t count,
                                    const tess_transfer_options *options) {
  tess_transfer *transfer = TESS_NEW(tess_transfer, 1);
  *transfer =
      (tess_transfer){.ctx = ctx, .options = *options, .parcels = parcels, .parcel_count = count};
  TESS_AUTO_FREE tess_holding *holdings = TESS_NEW(tess_holding, count);
  for (int64_t i = 0; i < count; i++) holdings[i] = holding_of(&parcels[i]);
  const tess_dealing dealing = tess_deal_tiles(holdings, count, options->channels);
  transfer->channel_lines = dealing.lines;

  TESS_AUTO_FREE int32_t *places = TESS_NEW(int32_t, ctx->rank_count);
  const int *ranks = dealing.ranks;
  int64_t total = 0;
  for (int64_t i = 0; i < count; i++) {
    const int64_t first = transfer->staged_tile_count;
    sort_tiles(transfer, i, &holdings[i], ranks, places);
    if (transfer->staged_tile_count > first) cut_rounds(transfer, i, first, &total);
    ranks += tess_entry_tiles(parcels[i].entry);
  }
  free(dealing.ranks);
  add_round(transfer, count, transfer->staged_tile_count, total);
  transfer->round_count--;
  return transfer;
}

void tess_transfer_release(tess_transfer *transfer, int64_t stop) {
  for (; transfer->released < stop; transfer->released++) {
    tess_parcel *parcel = &transfer->parcels[transfer->released];
    tess_drop(TESS_TAKE(parcel->array));
    free(TESS_TAKE(parcel->value));
  }
}

void tess_transfer_free(tess_transfer *transfer) {
  for (int64_t i = 0; i < transfer->round_count; i++) tess_round_close(transfer, i);
  tess_transfer_release(transfer, transfer->parcel_count);
  free(transfer->parcels);
  free(transfer->channel_lines);
  free(transfer->own.items);
  free(transfer->staged.items);
  free(transfer->staged_tiles);
  free(transfer->rounds);
  free(transfer);
}

int64_t tess_transfer_reach(const tess_transfer *transfer, int64_t first) {
  const int64_t most = transfer->rounds[first].bytes_before + transfer->options.staging_bytes;
  int64_t fits = tess_least(first + 1, transfer->round_count);
  for (int64_t last = transfer->round_count; fits < last;) {
    const int64_t middle = last - (last - fits) / 2;
    if (transfer->rounds[middle].bytes_before <= most) {
      fits = middle;
    } else {
      last = middle - 1;
    }
  }
  return fits;
}

int64_t tess_transfer_pace(const tess_transfer *transfer, int64_t rounds) {
  return transfer->own.count * rounds / transfer->round_count;
}

static int64_t bytes_in_memory(const tess_portion *portion) {
  return tess_run_stretch(portion->entry, portion->run).count * tess_dtype_size(portion->dtype);
}

void tess_round_open(tess_transfer *transfer, int64_t index) {
  tess_round *round = &transfer->rounds[index];
  tess_portion *portions = transfer->staged.items;
  int64_t bytes = 0;
  for (int64_t i = round->first_portion; i < round[1].first_portion; i++) {
    bytes += bytes_in_memory(&portions[i]);
  }
  round->buffer = tess_buffer_create(transfer->ctx->device, TESS_SPACE_PINNED, bytes);
  char *data = round->buffer->data;
  for (int64_t i = round->first_portion; i < round[1].first_portion; i++) {
    portions[i].data = data;
    data += bytes_in_memory(&portions[i]);
  }
}

/* A channel's buffer holds its stretches end to end, so the whole array's strides hold in each. */
static tess_tile_map *file_map(const tess_transfer *transfer, const tess_round *round) {
  const tess_parcel *parcel = &transfer->parcels[round->parcel];
  const staged_tile *tiles = transfer->staged_tiles + round->first_tile;
  const int64_t tile_count = round[1].first_tile - round->first_tile;
  TESS_AUTO_FREE tess_placed_box *placed = NULL;
  int64_t count = 0;
  int64_t offset = 0;
  for (int64_t at = 0; at < tile_count;) {
    const int rank = tiles[at].rank;
    if (at > 0 && tiles[at - 1].rank != rank) offset = 0;
    tess_run run = {tiles[at].tile, 0};
    for (; at < tile_count && tiles[at].rank == rank && tiles[at].tile == run.tile + run.tile_count;
         at++) {
      run.tile_count++;
    }
    const tess_stretch stretch = tess_run_stretch(parcel->entry, run);
    tess_box boxes[TESS_MAX_STRETCH_BOXES];
    const int cut =
        tess_box_stretch(parcel->shape, stretch.start, stretch.start + stretch.count, boxes);
    for (int i = 0; i < cut; i++) {
      *TESS_PUSH(placed, count) = (tess_placed_box){boxes[i], rank, offset};
      offset += tess_shape_count(boxes[i].shape);
    }
  }
  return tess_tile_map_from_boxes(parcel->shape, placed, count, transfer->ctx->rank_count);
}

static tess_tile_map *array_map(const tess_transfer *transfer, const tess_parcel *parcel) {
  if (parcel->holder < 0) return tess_tile_map_of(parcel->array->sharding, parcel->shape);
  const tess_placed_box whole = {.box = {.shape = parcel->shape}, .rank = parcel->holder};
  return tess_tile_map_from_boxes(parcel->shape, &whole, 1, transfer->ctx->rank_count);
}

void tess_round_begin(tess_transfer *transfer, int64_t index) {
  tess_context *ctx = transfer->ctx;
  tess_round *round = &transfer->rounds[index];
  const tess_parcel *parcel = &transfer->parcels[round->parcel];
  const bool restores = transfer->options.restores;
  TESS_AUTO(tess_tile_map) in_array = array_map(transfer, parcel);
  TESS_AUTO(tess_tile_map) in_file = file_map(transfer, round);
  const tess_tile_map *maps[2] = {in_array, in_file};
  TESS_AUTO(tess_plan)
  plan = tess_plan_create(maps[restores], maps[!restores], ctx->topology, ctx->rank);

  tess_move_side sides[2] = {tess_array_side(parcel->array),
                             {.buffer = round->buffer,
                              .tile = tess_strided_row_major(round->buffer->data, parcel->shape),
                              .pooled = true}};
  if (needs_window(parcel)) {
    round->window = tess_window_open(parcel->array, plan, restores);
    if (!restores) tess_window_copy(&round->window, parcel->array);
    sides[0] = round->window.side;
  }
  round->move =
      tess_move_begin(ctx, plan, parcel->array->dtype, &sides[restores], &sides[!restores]);
}

void tess_round_await(tess_transfer *transfer, int64_t index) {
  tess_round *round = &transfer->rounds[index];
  tess_move_wait(round->move);
  tess_drop(TESS_TAKE(round->move));
  tess_device_finish(transfer->ctx->device);
  if (transfer->options.restores) {
    tess_window_copy(&round->window, transfer->parcels[round->parcel].array);
  }
  tess_window_clear(&round->window);
}

void tess_round_close(tess_transfer *transfer, int64_t index) {
  tess_round *round = &transfer->rounds[index];
  tess_drop(TESS_TAKE(round->move));
  tess_drop(TESS_TAKE(round->buffer));
  tess_window_clear(&round->window);
}
