/* Meshes and shardings: which rank holds which tile. Every call here is local, and a new handle
 * belongs to the innermost scope. Meshes and shardings never change once made. */
#ifndef TESSERA_SHARDING_H
#define TESSERA_SHARDING_H

#include <tessera/core.h>

/* The ranks as a grid with named axes, such as "data=-1,model=2". One size may be -1. */
TESS_API tess_mesh *tess_mesh_create(tess_context *ctx, const char *axes);

typedef struct tess_sharding_options {
  size_t size;
  const int *devices; /* ranks, in the order that tiles are dealt; by default all, in order */
  int64_t device_count;
  tess_memory_kind memory_kind;
  const int64_t *origins; /* concrete only: ndim numbers for each shard */
} tess_sharding_options;

/* The whole array on one rank. */
TESS_API tess_sharding *tess_sharding_single(tess_context *ctx, int device);

/* Equal tiles, dealt in row-major order of their grid. With k devices to a tile, k consecutive
 * devices hold replicas. */
TESS_API tess_sharding *tess_sharding_even(tess_context *ctx, tess_shape shape, tess_shape shard,
                                           const tess_sharding_options *options);

/* One shard shape for each device. Without origins the shards must form a row-major grid. */
TESS_API tess_sharding *tess_sharding_concrete(tess_context *ctx, tess_shape shape,
                                               const tess_shape *shards, int count,
                                               const tess_sharding_options *options);

/* One entry for each array axis: "_", a mesh axis, or several joined by "*", with or without tile
 * sizes, as in "data[768,640,640],_". Trailing entries may be left out, and unused mesh axes
 * replicate. "data,_ partial(model)" and "partial(model,max)" mark a pending reduction. */
TESS_API tess_sharding *tess_sharding_named(tess_mesh *mesh, const char *spec);

/* Over all ranks: one array axis dealt as evenly as possible, or a copy on each. */
TESS_API tess_sharding *tess_sharding_split(tess_context *ctx, int axis);
TESS_API tess_sharding *tess_sharding_replicated(tess_context *ctx);

#endif
