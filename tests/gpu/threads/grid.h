/* Runs a CUDA grid on the CPU, one fiber a thread.
 *
 * A thread runs until it reaches a shuffle or a barrier, and a warp until it reaches a barrier, so
 * that whatever is not synchronised happens in the most lopsided order. TESSERA_EMULATED_THREADS is
 * `forwards` (the default) or `backwards`: the order of blocks, of warps and of lanes.
 *
 * It is stricter than a GPU: all threads of a block must reach the same barrier, and all 32 lanes
 * the same shuffle, even if the others have returned. */
#ifndef TESS_TESTS_GPU_GRID_H
#define TESS_TESTS_GPU_GRID_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(hidden)

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

/* A kernel with its one parameter. `call` knows the types of both. */
typedef struct tess_grid_kernel {
  void (*call)(void (*function)(void), const void *parameter);
  void (*function)(void);
  const void *parameter;
  size_t parameter_bytes;
} tess_grid_kernel;

/* Queues the grid on its stream, or gives the error that a GPU has for a launch past its limits. */
cudaError_t tess_grid_launch(const cudaLaunchConfig_t *config, const tess_grid_kernel *kernel);

typedef struct tess_grid_site {
  const char *file;
  int line;
} tess_grid_site;

void tess_grid_barrier(tess_grid_site site);

/* The bits of the lane whose number differs from this one's by `flip`. */
uint64_t tess_grid_shuffle(unsigned mask, uint64_t bits, int flip, tess_grid_site site);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
