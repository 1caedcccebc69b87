/* A tile map says which rank has, or wants, which boxes of one index space. Every sharding lowers
 * to one, and so do halos, shifted windows and a file's ranges. */
#ifndef TESS_SHARD_TILE_MAP_H
#define TESS_SHARD_TILE_MAP_H

#include "shard/box_index.h"
#include "shard/sharding.h"

typedef struct tess_tile_map tess_tile_map;

/* One of a rank's boxes. It lies in one of that rank's blocks of memory, each of which has its own
 * strides: index i is at offset + sum((i - box.origin) * strides). An array has block 0 alone. */
typedef struct tess_placed_box {
  tess_box box;
  int rank;
  int64_t offset;
  int64_t block;
} tess_placed_box;

/* One replica of a listed tile. */
typedef struct tess_listed_holder {
  int rank;
  int64_t offset;
  int64_t tile;
  int64_t block;
} tess_listed_holder;

/* The distinct non-empty boxes of a map that is no grid, and who has them. */
typedef struct tess_tile_list {
  int64_t count;
  tess_box *tiles;
  tess_box_index *index;
  tess_listed_holder *holders; /* by tile, and then by rank */
  int64_t *tile_starts;        /* count + 1 offsets into holders */
  int64_t *by_rank;            /* indices of holders, by rank */
  int64_t *rank_starts;        /* rank_count + 1 offsets into by_rank */
  int most_replicas;
} tess_tile_list;

typedef struct tess_windows {
  int64_t *starts, *stops; /* NULL: each part wants its own range */
  bool periodic;
} tess_windows;

struct tess_tile_map {
  tess_shape shape;
  int rank_count;
  const tess_sharding *sharding; /* NULL for a list that was given outright */
  tess_tile_list *list;          /* NULL for a grid */
  bool windowed;
  tess_windows windows[TESS_MAX_DIMS];
};

/* Of a sharding that is not opaque, and fits the shape. The map holds what it needs of it. */
tess_tile_map *tess_tile_map_of(const tess_sharding *sharding, tess_shape shape);

/* From a list, which is copied. As a source, its boxes are disjoint or identical (replicas). A map
 * need not cover the shape: a plan moves just what its two maps share. */
tess_tile_map *tess_tile_map_from_boxes(tess_shape shape, const tess_placed_box *boxes,
                                        int64_t count, int rank_count);

/* Changes a grid map that will be a target: along `axis`, part i wants [starts[i], stops[i]) in
 * place of its own range. Both lists rise, and have an entry for each part (one, for a whole axis).
 * Windows may overlap and reach outside the extent. What lies outside wraps around if `periodic`,
 * and is otherwise left unwritten. A rank's buffer begins at its window's start. */
void tess_tile_map_set_windows(tess_tile_map *map, int axis, const int64_t *starts,
                               const int64_t *stops, bool periodic);

/* Of a list: whether two of its tiles overlap in part, and if so, which. */
bool tess_tile_list_overlaps(const tess_tile_list *list, int64_t *one, int64_t *other);

/* The elements in all the tiles of a list in which none overlap. */
int64_t tess_tile_list_elements(const tess_tile_list *list);

void tess_tile_map_free(tess_tile_map *map);
TESS_DEFINE_AUTO(tess_tile_map, tess_tile_map_free)

#endif
