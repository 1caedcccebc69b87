/* A run is a few boxes, and a piece is what one of them shares with a tile. In a save one replica
 * of the tile sends it, and in a restore every replica receives it. */
#include "io/schedule/pieces.h"

#include "core/shape.h"

tess_local_shards tess_local_shards_of(const tess_holders *holders, int rank, bool restores) {
  const tess_shape *shape = &holders->of->shape;
  tess_local_shards shards = {holders, rank, restores, tess_holders_tile_count(holders, rank),
                              .start = holders->element_count};
  for (int64_t i = 0; i < shards.tile_count; i++) {
    shards.tile = tess_holders_tile(holders, rank, i, &shards.box);
    if (tess_shape_count(shards.box.shape) == 0) continue;
    int64_t first = 0;
    int64_t last = 0;
    for (int axis = 0; axis < shape->ndim; axis++) {
      first = first * shape->dims[axis] + shards.box.origin[axis];
      last = last * shape->dims[axis] + shards.box.origin[axis] + shards.box.shape.dims[axis] - 1;
    }
    shards.start = tess_least(shards.start, first);
    shards.stop = tess_most(shards.stop, last + 1);
  }
  return shards;
}

/* The replica that sends a tile's pieces to a channel that lacks it. Channels take the replicas in
 * equal shares, and in order, so that neighbouring ranks tend to serve each other. */
static tess_holder sender_to(const tess_holders *holders, int64_t tile, int channel_rank) {
  const int64_t replicas = tess_holders_replicas(holders, tile);
  return tess_holders_replica(
      holders, tile, replicas == 1 ? 0 : (int)(channel_rank * replicas / holders->rank_count));
}

typedef struct piece_search {
  const tess_local_shards *shards;
  const tess_staged_run *staged;
  tess_stage *stage; /* or NULL, to look only for the first piece */
  bool found;
  const tess_box *box; /* of the run, which begins at `offset` elements of the staging */
  int64_t offset;
} piece_search;

static void add_piece(piece_search *search, const tess_box *tile, const tess_box *both,
                      tess_holder holder) {
  search->found = true;
  if (!search->stage) return;
  tess_corner in_tile = {.block = holder.block, .offset = holder.offset};
  tess_corner in_staging = {.offset = search->offset};
  for (int axis = 0; axis < both->shape.ndim; axis++) {
    in_tile.start[axis] = both->origin[axis] - tile->origin[axis];
    in_staging.start[axis] = both->origin[axis] - search->box->origin[axis];
  }
  const bool restores = search->shards->restores;
  const int source = restores ? search->staged->rank : holder.rank;
  const int target = restores ? holder.rank : search->staged->rank;
  const bool receives = target == search->shards->rank;
  const tess_piece piece = {.peer = receives ? source : target,
                            .shape = both->shape,
                            .source = restores ? in_staging : in_tile,
                            .target = restores ? in_tile : in_staging};
  tess_stage *stage = search->stage;
  if (receives) {
    *TESS_PUSH(stage->receives, stage->receive_count) = piece;
  } else {
    *TESS_PUSH(stage->sends, stage->send_count) = piece;
  }
}

static bool visit_tile(void *argument, int64_t tile, const tess_box *box) {
  piece_search *search = argument;
  const tess_holders *holders = search->shards->holders;
  const int rank = search->shards->rank;
  const int channel_rank = search->staged->rank;
  tess_box both;
  if (!tess_box_intersect(box, search->box, &both)) return true;
  if (search->shards->restores) {
    const int first = rank == channel_rank ? 0 : tess_holders_find(holders, tile, rank);
    for (int i = first; i >= 0 && i < tess_holders_replicas(holders, tile); i++) {
      const tess_holder holder = tess_holders_replica(holders, tile, i);
      if (rank != channel_rank && holder.rank != rank) break;
      add_piece(search, box, &both, holder);
    }
  } else {
    const int own = tess_holders_find(holders, tile, channel_rank);
    const tess_holder sender = own >= 0 ? tess_holders_replica(holders, tile, own)
                                        : sender_to(holders, tile, channel_rank);
    if (rank == channel_rank || rank == sender.rank) add_piece(search, box, &both, sender);
  }
  return search->stage || !search->found;
}

static void search_run(piece_search *search, tess_flat_range range) {
  const tess_local_shards *shards = search->shards;
  const tess_holders *holders = shards->holders;
  tess_box boxes[TESS_MAX_RANGE_BOXES];
  const int count =
      tess_range_boxes(holders->of->shape, range.start, range.start + range.count, boxes);
  search->offset = search->staged->offset / holders->element_size;
  for (int i = 0; i < count; i++) {
    search->box = &boxes[i];
    if (shards->rank != search->staged->rank && shards->tile_count == 1) {
      visit_tile(search, shards->tile, &shards->box);
    } else {
      tess_holders_search(holders, &boxes[i], visit_tile, search);
    }
    search->offset += tess_shape_count(boxes[i].shape);
  }
  search->box = NULL;
}

/* This is asked of every run of the file, so the quick answers come first. */
bool tess_pieces_exist(const tess_local_shards *shards, const tess_staged_run *staged) {
  if (shards->rank == staged->rank) return true;
  const tess_flat_range range = tess_holders_range(shards->holders, staged->run);
  if (range.start >= shards->stop || range.start + range.count <= shards->start) return false;
  if (!shards->restores && shards->tile_count == 1 &&
      sender_to(shards->holders, shards->tile, staged->rank).rank != shards->rank) {
    return false;
  }
  piece_search search = {shards, staged};
  search_run(&search, range);
  return search.found;
}

void tess_pieces_list(const tess_local_shards *shards, const tess_staged_run *staged,
                      tess_stage *stage) {
  search_run(&(piece_search){shards, staged, stage},
             tess_holders_range(shards->holders, staged->run));
}
