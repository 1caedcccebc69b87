/* The CUDA kernel table. */
#include "kernels/cuda/entries.cuh"

#define ENTRY(name, type) tess::name,

const tess_kernels *tess_cuda_kernels(void) {
  static constexpr tess_kernels table = {tess::copy, tess::combine, TESS_KERNELS(ENTRY)};
  return &table;
}
