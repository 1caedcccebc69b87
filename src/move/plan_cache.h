/* The plans between shardings that this rank has made, so that a steady loop makes none. */
#ifndef TESS_MOVE_PLAN_CACHE_H
#define TESS_MOVE_PLAN_CACHE_H

#include <tessera/context.h>

#include "shard/plan.h"

typedef struct tess_plan_cache tess_plan_cache;

/* It borrows the topology and the counters. With `labels`, each plan says in words what it moves.
 */
tess_plan_cache *tess_plan_cache_create(const tess_topology *topology, int rank, bool labels,
                                        tess_counters *counters);
void tess_plan_cache_free(tess_plan_cache *cache);

/* This rank's plan between two shardings that fit the shape. It lasts until the next call. */
const tess_plan *tess_plan_between(tess_plan_cache *cache, const tess_sharding *source,
                                   const tess_sharding *target, tess_shape shape);

#endif
