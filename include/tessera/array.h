/* Global arrays: making them, reading them and moving them between shardings.
 *
 * Arrays are values. A view may share a buffer, but a write to a shared buffer copies it first, so
 * a view neither sees later writes to its base nor passes its own on.
 * Every call here is collective, and its result belongs to the innermost scope, unless it says
 * otherwise. */
#ifndef TESSERA_ARRAY_H
#define TESSERA_ARRAY_H

#include <stdio.h>
#include <tessera/core.h>

TESS_API tess_array *tess_zeros(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                const tess_sharding *sharding);
TESS_API tess_array *tess_full(tess_context *ctx, tess_dtype dtype, tess_shape shape, double value,
                               const tess_sharding *sharding);
/* 0, 1, 2, ... in row-major order. */
TESS_API tess_array *tess_iota(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                               const tess_sharding *sharding);

/* Each value is a function of the seed and its global index alone. Floats only. Uniform values lie
 * in [0, 1); normal ones have mean 0 and deviation 1. */
TESS_API tess_array *tess_random_uniform(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                         uint64_t seed, const tess_sharding *sharding);
TESS_API tess_array *tess_random_normal(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                        uint64_t seed, const tess_sharding *sharding);

/* `values` is the whole array, row-major, on every rank. Each rank copies out its own tile. */
TESS_API tess_array *tess_from_host(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                    const void *values, const tess_sharding *sharding);

/* One rank's part of an array. An empty tile has a zero extent, or `held` false. */
typedef struct tess_tile {
  void *data;
  tess_shape shape;
  int64_t origin[TESS_MAX_DIMS];  /* the global index of its first element */
  int64_t strides[TESS_MAX_DIMS]; /* in elements */
  bool on_host;                   /* false: device memory, ordered on the context's stream */
  bool held;                      /* false: the sharding leaves this rank out */
  tess_dtype dtype;
} tess_tile;

typedef struct tess_tile_options {
  size_t size;
  const int64_t *strides; /* of the caller's tile, in elements; row-major by default */
  int64_t on_device;      /* `data` is GPU memory */
  int64_t wrap; /* use the memory in place, and write to it; it must outlive the array's users */
  /* The shape of the caller's tile, and the global index of its first element. Where one is given
   * and is not what the sharding gives this rank, the call fails on every rank. Without `shape`, a
   * tile of another size is misread without a word. An empty tile may have any empty shape. */
  const tess_shape *shape;
  const int64_t *origin;
} tess_tile_options;

/* Builds an array from each rank's own tile, whose shape is what the sharding gives that rank:
 * state it in the options, to have that checked. Replicas must be equal. Under a partial sharding
 * each rank gives its term. Under an opaque one, `shape` is that of the rank's own value. */
TESS_API tess_array *tess_from_tile(tess_context *ctx, tess_dtype dtype, tess_shape shape,
                                    void *data, const tess_sharding *sharding,
                                    const tess_tile_options *options);

/* Local. For NULL they give TESS_NO_DTYPE, a shape of -1 axes, and NULL. */
TESS_API tess_dtype tess_array_dtype(const tess_array *array);
TESS_API tess_shape tess_array_shape(const tess_array *array);
TESS_API tess_context *tess_array_context(const tess_array *array);
TESS_API tess_sharding *tess_array_sharding(const tess_array *array);

/* This rank's tile, contiguous. The call is local, unless it has to do a pending reduction, which
 * is collective, or to wait for a result of tess_reshard_begin, as tess_wait does. The first gives
 * it to read and the second to write, until the array is next used or released. A writer keeps
 * replicas equal. A wrapped tile is given in place, with the caller's strides. A write drops what
 * tess_prefetch began, so after that call either all ranks ask to write, or none. */
TESS_API tess_status tess_array_tile(tess_array *array, tess_tile *tile);
TESS_API tess_status tess_array_tile_mutable(tess_array *array, tess_tile *tile);

/* Local. A second handle with the array's values, in the same buffer, and with no gradient. After
 * tess_array_tile, it keeps that tile where it is, whatever becomes of the first handle. */
TESS_API tess_array *tess_array_share(tess_array *array);

/* The whole array, row-major, on every rank. `bytes` must be its exact size. */
TESS_API tess_status tess_to_host(tess_array *array, void *values, size_t bytes);
/* The value of an array of one element that is not complex, on every rank. */
TESS_API tess_status tess_item(tess_array *array, double *value);

/* The first rank writes. tess_print fetches only the values that it shows, and then writes the
 * summary line. Floats have four decimals, in scientific notation where NumPy would use it: if one
 * that is shown is below 1e-4 or from 1e8 up, or two differ by more than a factor of 1000.
 * tess_print_summary is local. */
TESS_API tess_status tess_print(tess_array *array, FILE *stream);
TESS_API tess_status tess_print_summary(const tess_array *array, FILE *stream);

/* The same values in another sharding. Gradients flow back through it. */
TESS_API tess_array *tess_reshard(tess_array *array, const tess_sharding *sharding);

/* Overwrites `target` with the values of `source`, which has its shape and dtype. `target` keeps
 * its sharding. No gradient flows. */
TESS_API tess_status tess_reshard_into(tess_array *target, tess_array *source);

/* Starts a reshard and returns at once. Whatever first uses the result waits for it, as tess_wait
 * does. The source may be changed or released meanwhile.
 *
 * A move goes forward only while its ranks are inside Tessera's calls, so a wait for it may last
 * until every other rank has waited for it too. Place a blocking call of your own between ranks,
 * such as MPI_Barrier, before that wait on every rank, or after it on every rank. */
TESS_API tess_array *tess_reshard_begin(tess_array *array, const tess_sharding *sharding);
TESS_API tess_status tess_wait(tess_array *array);

#endif
