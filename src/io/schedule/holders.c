/* A tile map answers these questions. A value that is not cut up is answered for by hand. */
#include "io/schedule/holders.h"

#include "core/shape.h"

bool tess_distribution_same(const tess_distribution *a, const tess_distribution *b) {
  const bool same_sharding = a->sharding && b->sharding
                                 ? tess_sharding_same(a->sharding, b->sharding)
                                 : a->sharding == b->sharding;
  return same_sharding && a->dtype == b->dtype && tess_shape_equal(a->shape, b->shape) &&
         a->map == b->map && a->holder == b->holder && a->moves_directly == b->moves_directly &&
         a->block_count == b->block_count && a->works_in_place == b->works_in_place;
}

void tess_holders_open(tess_holders *holders, const tess_distribution *distribution,
                       int rank_count) {
  holders->made = NULL; /* a fault below closes them */
  holders->of = distribution;
  holders->rank_count = rank_count;
  holders->element_size = tess_dtype_size(distribution->dtype);
  holders->element_count = tess_shape_count(distribution->shape);
  holders->chunk_count =
      tess_divide_up(holders->element_count * holders->element_size, TESS_CHUNK_BYTES);
  holders->chunk_shift = __builtin_ctzll(TESS_CHUNK_BYTES / holders->element_size);
  holders->made =
      distribution->sharding ? tess_tile_map_of(distribution->sharding, distribution->shape) : NULL;
  holders->map = holders->made ? holders->made : distribution->map;
  if (holders->map) holders->side = tess_side_of(holders->map);
}

void tess_holders_close(tess_holders *holders) { tess_tile_map_free(holders->made); }

bool tess_holders_are_all(const tess_holders *holders) {
  if (!holders->map) return holders->of->holder < 0 || holders->rank_count == 1;
  const tess_tile_list *list = holders->map->list;
  if (!list) return holders->side.replicas.span == holders->rank_count;
  bool all = list->count == 1;
  for (int rank = 0; all && rank < holders->rank_count; rank++) {
    all = tess_side_place_count(&holders->side, rank) > 0;
  }
  return all;
}

int tess_holders_replicas(const tess_holders *holders, int64_t tile) {
  if (holders->map) return tess_side_replicas(&holders->side, tile);
  return holders->of->holder < 0 ? holders->rank_count : 1;
}

tess_holder tess_holders_replica(const tess_holders *holders, int64_t tile, int replica) {
  if (holders->map) return tess_side_holder(&holders->side, (tess_place){tile, 0, replica});
  return (tess_holder){.rank = holders->of->holder < 0 ? replica : holders->of->holder};
}

int tess_holders_find(const tess_holders *holders, int64_t tile, int rank) {
  tess_place place;
  if (holders->map) return tess_side_find(&holders->side, tile, rank, &place) ? place.replica : -1;
  if (holders->of->holder < 0) return rank;
  return holders->of->holder == rank ? 0 : -1;
}

int64_t tess_holders_tile_count(const tess_holders *holders, int rank) {
  if (holders->map) return tess_side_place_count(&holders->side, rank);
  return tess_holders_find(holders, 0, rank) >= 0;
}

int64_t tess_holders_tile(const tess_holders *holders, int rank, int64_t index, tess_box *box) {
  const int64_t tile = holders->map ? tess_side_place(&holders->side, rank, index).tile : 0;
  *box = holders->map ? tess_side_box(&holders->side, tile) : (tess_box){holders->of->shape};
  return tile;
}

void tess_holders_search(const tess_holders *holders, const tess_box *query,
                         tess_box_visitor *visit, void *argument) {
  if (holders->map) {
    tess_side_search(&holders->side, query, 0, visit, argument);
  } else {
    visit(argument, 0, &(tess_box){holders->of->shape});
  }
}

/* How many of the box's elements come before a row-major position of the shape. */
static int64_t count_before(const tess_box *box, tess_shape shape, int64_t position) {
  if (shape.ndim == 0) return position;
  int64_t count = 0;
  int64_t stride = tess_shape_count(shape);
  int64_t box_stride = tess_shape_count(box->shape);
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t extent = box->shape.dims[axis];
    stride /= shape.dims[axis];
    box_stride /= tess_most(extent, 1);
    const int64_t index = position / stride - box->origin[axis];
    count += tess_clamp(index, 0, extent) * box_stride;
    if (index < 0 || index >= extent) break;
    position %= stride;
  }
  return count;
}

tess_flat_range tess_box_share(const tess_box *box, tess_shape shape, tess_flat_range range) {
  if (tess_shape_count(box->shape) == 0) return (tess_flat_range){0};
  const int64_t start = count_before(box, shape, range.start);
  return (tess_flat_range){start, count_before(box, shape, range.start + range.count) - start};
}

typedef struct found_tile {
  int64_t tile;
  tess_box box;
} found_tile;

static bool take_first(void *argument, int64_t tile, const tess_box *box) {
  *(found_tile *)argument = (found_tile){tile, *box};
  return false;
}

/* Only the tile of the range's first element can have it all. */
int64_t tess_holders_whole(const tess_holders *holders, tess_flat_range range, int64_t *position) {
  tess_box element[TESS_MAX_RANGE_BOXES];
  tess_range_boxes(holders->of->shape, range.start, range.start + 1, element);
  found_tile found = {.tile = -1};
  tess_holders_search(holders, element, take_first, &found);
  if (found.tile < 0) return -1;
  const tess_flat_range share = tess_box_share(&found.box, holders->of->shape, range);
  *position = share.start;
  return share.count == range.count ? found.tile : -1;
}
