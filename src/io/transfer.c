/* Sorting tiles into portions and rounds, and turning a round into a plan. */
#include "io/transfer.h"

#include <string.h>

typedef struct tess_staged_tile {
  int64_t tile;  /* of its parcel */
  int64_t place; /* how many of the parcel's staged tiles its channel has before it */
  int rank;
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

static int64_t staged_tile_bytes(const tess_parcel *parcel) {
  return TESS_TILE_BYTES / tess_dtype_size(parcel->entry->dtype) *
         tess_dtype_size(parcel->array->dtype);
}

/* At least two rounds fit the staging, so that one moves while the other meets the disk. */
static int64_t tiles_in_a_round(const tess_transfer *transfer, const tess_parcel *parcel) {
  const int64_t bytes = tess_least(transfer->options.staging_bytes / 2,
                                   (int64_t)TESS_PORTION_TILES * TESS_TILE_BYTES);
  return tess_clamp(bytes / staged_tile_bytes(parcel), 1, TESS_PORTION_TILES);
}

static bool continues(const tess_portion *portion, int64_t parcel, int64_t tile) {
  return portion->parcel == parcel && portion->run.tile + portion->run.tile_count == tile &&
         portion->run.tile_count < TESS_PORTION_TILES;
}

static void add_own(tess_transfer *transfer, int64_t index, int64_t tile, int64_t position) {
  const tess_parcel *parcel = &transfer->parcels[index];
  if (transfer->own_count > 0 && continues(&transfer->own[transfer->own_count - 1], index, tile)) {
    transfer->own[transfer->own_count - 1].run.tile_count++;
    return;
  }
  char *base = parcel->array ? parcel->array->data : parcel->value;
  char *data = base ? base + position * tess_dtype_size(parcel->entry->dtype) : NULL;
  *TESS_PUSH(transfer->own, transfer->own_count) =
      (tess_portion){index, parcel->entry, {tile, 1}, data};
}

/* `places` has a zero for each rank, and is left so. */
static void sort_tiles(tess_transfer *transfer, int64_t index, const tess_holding *holding,
                       const int *ranks, int64_t *places) {
  const tess_parcel *parcel = &transfer->parcels[index];
  const bool in_place = may_work_in_place(transfer, parcel, holding);
  const int64_t tiles = tess_entry_tiles(parcel->entry);
  for (int64_t tile = 0; tile < tiles; tile++) {
    const int rank = ranks[tile];
    const tess_stretch stretch = tess_run_stretch(parcel->entry, (tess_run){tile, 1});
    const int64_t position = in_place ? tess_holding_locate(holding, rank, stretch) : -1;
    if (position < 0) {
      *TESS_PUSH(transfer->staged_tiles, transfer->staged_tile_count) =
          (staged_tile){tile, places[rank]++, rank};
    } else if (rank == transfer->ctx->rank) {
      add_own(transfer, index, tile, position);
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

static void add_staged(tess_transfer *transfer, tess_round *round, int64_t tile) {
  if (round->portion_count > 0 &&
      continues(&transfer->staged[transfer->staged_count - 1], round->parcel, tile)) {
    transfer->staged[transfer->staged_count - 1].run.tile_count++;
    return;
  }
  round->portion_count++;
  *TESS_PUSH(transfer->staged, transfer->staged_count) =
      (tess_portion){round->parcel, transfer->parcels[round->parcel].entry, {tile, 1}, NULL};
}

static int64_t staged_bytes(const tess_parcel *parcel, tess_run run) {
  return tess_run_stretch(parcel->entry, run).count * tess_dtype_size(parcel->array->dtype);
}

/* Of the parcel whose staged tiles begin at `first`. `total` is the sum for `bytes_before`. */
static void cut_rounds(tess_transfer *transfer, int64_t index, int64_t first, int64_t *total) {
  const tess_parcel *parcel = &transfer->parcels[index];
  staged_tile *tiles = transfer->staged_tiles;
  const int64_t stop = transfer->staged_tile_count;
  int64_t width = tiles_in_a_round(transfer, parcel);
  qsort_r(tiles + first, stop - first, sizeof *tiles, by_round_and_rank, &width);
  for (int64_t at = first; at < stop;) {
    tess_round round = {.parcel = index,
                        .first_tile = at,
                        .first_portion = transfer->staged_count,
                        .bytes_before = *total};
    int64_t bytes = 0;
    for (; at < stop && tiles[at].place / width == tiles[round.first_tile].place / width; at++) {
      if (tiles[at].place % width == 0) bytes = 0;
      bytes += staged_bytes(parcel, (tess_run){tiles[at].tile, 1});
      *total = tess_most(*total, round.bytes_before + bytes);
      if (tiles[at].rank == transfer->ctx->rank) add_staged(transfer, &round, tiles[at].tile);
    }
    round.tile_count = at - round.first_tile;
    *TESS_PUSH(transfer->rounds, transfer->round_count) = round;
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

  TESS_AUTO_FREE int64_t *places = TESS_NEW(int64_t, ctx->rank_count);
  const int *ranks = dealing.ranks;
  int64_t total = 0;
  for (int64_t i = 0; i < count; i++) {
    const int64_t first = transfer->staged_tile_count;
    sort_tiles(transfer, i, &holdings[i], ranks, places);
    if (transfer->staged_tile_count > first) cut_rounds(transfer, i, first, &total);
    ranks += tess_entry_tiles(parcels[i].entry);
  }
  free(dealing.ranks);
  *TESS_PUSH(transfer->rounds, transfer->round_count) =
      (tess_round){.parcel = count, .bytes_before = total};
  transfer->round_count--;
  return transfer;
}

void tess_transfer_release(tess_transfer *transfer, int64_t stop) {
  for (; transfer->released < stop; transfer->released++) {
    tess_parcel *parcel = &transfer->parcels[transfer->released];
    tess_drop(TESS_TAKE(parcel->array));
    tess_drop(TESS_TAKE(parcel->reachable));
    free(TESS_TAKE(parcel->value));
  }
}

void tess_transfer_free(tess_transfer *transfer) {
  for (int64_t i = 0; i < transfer->round_count; i++) tess_round_close(transfer, i);
  tess_transfer_release(transfer, transfer->parcel_count);
  free(transfer->parcels);
  free(transfer->channel_lines);
  free(transfer->own);
  free(transfer->staged);
  free(transfer->staged_tiles);
  free(transfer->rounds);
  free(transfer);
}

bool tess_transfer_fits(const tess_transfer *transfer, int64_t first, int64_t stop) {
  const int64_t bytes = transfer->rounds[stop].bytes_before - transfer->rounds[first].bytes_before;
  return stop - first <= 1 || bytes <= transfer->options.staging_bytes;
}

int64_t tess_transfer_pace(const tess_transfer *transfer, int64_t round) {
  return transfer->own_count * (round + 1) / transfer->round_count;
}

void tess_round_open(tess_transfer *transfer, int64_t index) {
  tess_round *round = &transfer->rounds[index];
  const tess_parcel *parcel = &transfer->parcels[round->parcel];
  const int64_t stop = round->first_portion + round->portion_count;
  int64_t bytes = 0;
  for (int64_t i = round->first_portion; i < stop; i++) {
    bytes += staged_bytes(parcel, transfer->staged[i].run);
  }
  round->buffer = tess_buffer_create(transfer->ctx->device, TESS_SPACE_PINNED, bytes);
  char *data = round->buffer->data;
  for (int64_t i = round->first_portion; i < stop; i++) {
    transfer->staged[i].data = data;
    data += staged_bytes(parcel, transfer->staged[i].run);
  }
}

/* A channel's buffer holds its stretches end to end, so the whole array's strides hold in each. */
static tess_tile_map *file_map(const tess_transfer *transfer, const tess_round *round) {
  const tess_parcel *parcel = &transfer->parcels[round->parcel];
  const staged_tile *tiles = transfer->staged_tiles + round->first_tile;
  TESS_AUTO_FREE tess_placed_box *placed = NULL;
  int64_t count = 0;
  int64_t offset = 0;
  for (int64_t at = 0; at < round->tile_count;) {
    const int rank = tiles[at].rank;
    if (at > 0 && tiles[at - 1].rank != rank) offset = 0;
    tess_run run = {tiles[at].tile, 0};
    for (; at < round->tile_count && tiles[at].rank == rank &&
           tiles[at].tile == run.tile + run.tile_count;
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
  TESS_ENTER(ctx);
  tess_round *round = &transfer->rounds[index];
  tess_parcel *parcel = &transfer->parcels[round->parcel];
  if (!parcel->reachable) parcel->reachable = tess_retain(tess_array_reachable(parcel->array));

  tess_move_side sides[2] = {tess_array_side(parcel->reachable),
                             {.buffer = round->buffer, .pooled = true}};
  sides[1].tile.data = round->buffer->data;
  const tess_layout layout = tess_layout_row_major(parcel->shape);
  memcpy(sides[1].tile.strides, layout.strides, sizeof layout.strides);
  TESS_AUTO(tess_tile_map) in_array = array_map(transfer, parcel);
  TESS_AUTO(tess_tile_map) in_file = file_map(transfer, round);
  const tess_tile_map *maps[2] = {in_array, in_file};

  const int from = transfer->options.restores;
  TESS_AUTO(tess_plan) plan = tess_plan_create(maps[from], maps[!from], ctx->topology, ctx->rank);
  round->move = tess_move_begin(ctx, plan, parcel->array->dtype, &sides[from], &sides[!from]);
  if (round[1].parcel != round->parcel) tess_drop(TESS_TAKE(parcel->reachable));
}

void tess_round_await(tess_transfer *transfer, int64_t index) {
  tess_round *round = &transfer->rounds[index];
  tess_move_wait(round->move);
  tess_drop(TESS_TAKE(round->move));
}

void tess_round_close(tess_transfer *transfer, int64_t index) {
  tess_round *round = &transfer->rounds[index];
  tess_drop(TESS_TAKE(round->move));
  tess_drop(TESS_TAKE(round->buffer));
}
