/* Makes the four kinds of sharding that are given by devices and shapes, and not by a mesh. Each
 * function checks all its arguments, and gives the caller one reference, or NULL with a message. */
#ifndef TESS_SHARD_KINDS_H
#define TESS_SHARD_KINDS_H

#include "shard/sharding.h"

/* Where a sharding's tiles go. */
typedef struct tess_placement {
  tess_devices devices;
  tess_memory_kind memory_kind;
} tess_placement;

/* `count` shard shapes, with `ndim` numbers of `origins` for each, or NULL. */
typedef struct tess_shards {
  const tess_shape *shapes;
  int64_t count;
  const int64_t *origins;
} tess_shards;

tess_sharding *tess_make_single(tess_placement placement);
tess_sharding *tess_make_opaque(tess_placement placement);
tess_sharding *tess_make_even(tess_shape shape, tess_shape shard, tess_placement placement);
tess_sharding *tess_make_concrete(tess_shape shape, tess_shards shards, tess_placement placement);

/* What those are built from. The check sets the count of a list of all ranks. */
tess_status tess_placement_check(tess_placement *placement);

/* Completes a draft with a mesh of its own and the splits over it: `parts` along each axis of the
 * draft's shape, in row-major order of the devices, and replicas innermost. */
tess_sharding *tess_make_on_grid(tess_sharding *draft, const int *parts, tess_placement placement);

/* Completes a draft that has no splits, with a mesh of one axis. */
tess_sharding *tess_make_on_list(tess_sharding *draft, tess_placement placement);

#endif
