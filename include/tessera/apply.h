/* Kernels of the user's own, run on each rank's tiles. */
#ifndef TESSERA_APPLY_H
#define TESSERA_APPLY_H

#include <tessera/array.h>

/* Writes all of `output`. Tiles are contiguous, with any pending reduction done, and may be empty.
 * A rank that holds no tile of the result is not called. On a GPU the tiles are device memory, and
 * the work goes on the context's stream. A failure, made with tess_fail, reaches every rank. */
typedef tess_status (*tess_tile_kernel)(const tess_tile *inputs, const tess_tile *output,
                                        void *argument);

/* Adds to `input_gradients`, which start as zeros. One whose `data` is NULL is not wanted. Where an
 * input is replicated over ranks that split the result, their parts are summed. */
typedef tess_status (*tess_tile_gradient)(const tess_tile *inputs, const tess_tile *output,
                                          const tess_tile *output_gradient,
                                          const tess_tile *input_gradients, void *argument);

typedef struct tess_apply_options {
  size_t size;
  /* Of the result; each is the first input's by default. */
  tess_dtype dtype;
  const tess_shape *shape;
  const tess_sharding *sharding;

  tess_tile_gradient gradient; /* without one, a backward pass that reaches the result fails */
  void *argument;              /* for both functions; it must last until the backward pass */
} tess_apply_options;

#define TESS_MAX_INPUTS 16

/* Collective. Inputs stay in their own shardings. The result belongs to the innermost scope. */
TESS_API tess_array *tess_apply(tess_tile_kernel kernel, tess_array *const *inputs, int count,
                                const tess_apply_options *options);

#endif
