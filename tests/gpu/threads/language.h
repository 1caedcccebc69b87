/* As much of CUDA C++ as the kernels use, for a host compiler. It is included ahead of each .cu
 * file, as nvcc includes cuda_runtime.h. NVIDIA's header already makes __device__ and its like
 * mean nothing. */
#ifndef TESS_TESTS_GPU_LANGUAGE_H
#define TESS_TESTS_GPU_LANGUAGE_H

#include <math.h>
#include <string.h>

#include "gpu/threads/grid.h"

#define __launch_bounds__(...)

/* Only the dynamic form, `extern __shared__`, is emulated: on a local this does not compile. */
#undef __shared__
#define __shared__ __attribute__((weak, visibility("hidden")))

inline void __syncthreads(const char *file = __builtin_FILE(), int line = __builtin_LINE()) {
  tess_grid_barrier({file, line});
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip, const char *file = __builtin_FILE(),
                  int line = __builtin_LINE()) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = tess_grid_shuffle(mask, bits, flip, {file, line});
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* A fiber keeps the processor until it next waits, so these are atomic as they stand. There are
 * none for floats, on purpose. */
inline void atomicAdd(unsigned long long *sum, unsigned long long term) {
  unsigned long long value = 0;
  memcpy(&value, sum, sizeof value);
  value += term;
  memcpy(sum, &value, sizeof value);
}

inline void atomicMax(long long *most, long long other) {
  long long value = 0;
  memcpy(&value, most, sizeof value);
  if (other > value) memcpy(most, &other, sizeof other);
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(static_cast<unsigned __int128>(a) * b >> 64);
}

template <typename Parameter>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameter),
                               const Parameter &parameter) {
  const auto call = [](void (*function)(), const void *copy) {
    reinterpret_cast<void (*)(Parameter)>(function)(*static_cast<const Parameter *>(copy));
  };
  const tess_grid_kernel erased = {call, reinterpret_cast<void (*)()>(kernel), &parameter,
                                   sizeof parameter};
  return tess_grid_launch(config, &erased);
}

#endif
