/* One of a plan's two tile maps, grid or list, as numbered tiles that have terms and replicas.
 *
 * A listed tile's number is its index. A grid tile's is the mesh position of its first replica's
 * first term.
 *
 * Lanes are slices of a mesh that both sides share, between which nothing moves: along the axes
 * that stay pending and, in a reduction, along those that replicate on both sides. */
#ifndef TESS_SHARD_SIDE_H
#define TESS_SHARD_SIDE_H

#include "shard/digits.h"
#include "shard/tile_map.h"

typedef struct tess_side {
  const tess_tile_map *map;
  const tess_mesh *mesh; /* NULL for a list, whose digits are all empty */
  tess_digits parts[TESS_MAX_DIMS];
  tess_digits lanes;
  tess_digits terms; /* a source's are reduced; of a target's, only the first wants values */
  tess_digits replicas;
} tess_side;

typedef struct tess_place {
  int64_t tile;
  int term, replica;
} tess_place;

typedef struct tess_holder {
  int rank;
  int64_t offset, block;
} tess_holder;

/* A map by itself, which has no lanes. It borrows the map. */
tess_side tess_side_of(const tess_tile_map *map);

/* How many places a rank fills, and each of them. */
int64_t tess_side_place_count(const tess_side *side, int rank);
tess_place tess_side_place(const tess_side *side, int rank, int64_t index);

/* Whether a rank holds some term and replica of a tile, and if so, the first. */
bool tess_side_find(const tess_side *side, int64_t tile, int rank, tess_place *place);

tess_holder tess_side_holder(const tess_side *side, tess_place place);
int tess_side_replicas(const tess_side *side, int64_t tile);
tess_box tess_side_box(const tess_side *side, int64_t tile);

/* Visits the tiles of one lane that meet a box, with their numbers. */
bool tess_side_search(const tess_side *side, const tess_box *query, int lane,
                      tess_box_visitor *visit, void *argument);

/* Of a grid: a part's range along an axis (its window, if it has one), the parts that may meet a
 * range, and a bound on the number of tiles that meet a box. */
tess_range tess_side_range(const tess_side *side, int axis, int part);
tess_range tess_side_parts_within(const tess_side *side, int axis, tess_range range);
int64_t tess_side_reach(const tess_side *side, const tess_box *query);

#endif
