/* What the files of the emulated runtime share. */
#ifndef TESS_TESTS_GPU_STATE_H
#define TESS_TESTS_GPU_STATE_H

#include "gpu/runtime/emulator.h"

#pragma GCC visibility push(hidden)

/* One recursive lock covers the streams and the allocations, until the block ends. */
int take_lock(void);
void release_lock(const int *held);
#define LOCKED __attribute__((cleanup(release_lock), unused)) const int held = take_lock()

/* Leaves a failure for cudaGetLastError, and returns it. */
static inline cudaError_t noted(cudaError_t error) {
  if (error != cudaSuccess) tess_emulator_set_error(error);
  return error;
}

/* What calls fail with once a kernel has faulted. */
cudaError_t standing_error(void);
void set_standing_error(cudaError_t error);

int current_device(void);
void close_memory(void);

/* tess_emulator_launch for the runtime's own copies, which injected faults pass by. */
cudaError_t enqueue(cudaStream_t stream, void (*run)(void *closure), const void *closure,
                    size_t bytes);

#pragma GCC visibility pop

#define CUDA_TRY(call)                             \
  do {                                             \
    const cudaError_t tried = (call);              \
    if (tried != cudaSuccess) return noted(tried); \
  } while (0)

#endif
