/* Runs all ranks' plans for one move in this process, on real values, and checks every promise that
 * shard/plan.h makes. What each rank has and wants is worked out here, element by element. */
#ifndef TESS_TESTS_SHARD_SIMULATION_H
#define TESS_TESTS_SHARD_SIMULATION_H

#include "shard/draw.h"
#include "shard/plan.h"

/* One rank's buffer. */
typedef struct memory {
  int64_t size;
  int64_t strides[TESS_MAX_DIMS];
  int64_t *elements; /* the row-major global index that belongs in each slot, or -1 */
  int64_t *values;
  int *writes;
} memory;

/* One of the two sides of a move. */
typedef struct holding {
  tess_tile_map *map;
  drawn_sharding drawn; /* without a sharding, for a list */
  memory ranks[DRAW_MAX_RANKS];
} holding;

/* Each makes a holding, which simulate() frees. Windows are as in tess_tile_map_set_windows. */
holding *hold_sharding(drawn_sharding drawn, tess_shape shape);
holding *hold_windows(drawn_sharding drawn, tess_shape shape, const tess_windows *windows);

/* It sets the boxes' offsets. */
holding *hold_list(tess_shape shape, tess_placed_box *boxes, int count, int rank_count);

typedef struct outcome {
  tess_pattern pattern;
  int stage_count;
  int grouped_ranks;
  int64_t moved; /* elements from other ranks */
} outcome;

outcome simulate(holding *source, holding *target, const tess_topology *topology);

#endif
