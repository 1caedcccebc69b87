/* Between serial arrays and sharded ones. All of it is collective, and happens within a trial. */
#ifndef TESS_TESTS_OPS_SPREAD_H
#define TESS_TESTS_OPS_SPREAD_H

#include "ops/serial.h"
#include "shard/draw.h"

tess_array *spread(const serial *x, const tess_sharding *sharding);

/* In a drawn sharding and kind of memory: as it is, as terms still to be reduced, as a strided view
 * or in wrapped memory. Half of those with one `mesh_seed` are on one mesh. */
tess_array *spread_at_random(const serial *x, uint64_t mesh_seed);

serial gathered(tess_array *array);

/* The dtype, the shape and the values, within `roundings` of that dtype's precision. Any replicas
 * are compared at the next expect_identical_replicas. */
void expect_values(tess_array *array, const serial *expected, double roundings);
void expect_identical_replicas(void);

/* Every rank has the tile that the sharding would give it. */
void expect_tiles(tess_array *array, const tess_sharding *sharding);

/* Whether a reduction is still to be done. */
bool is_pending(const tess_array *array);

/* The bytes that all ranks together have received since the last call. */
int64_t bytes_moved(void);

#endif
