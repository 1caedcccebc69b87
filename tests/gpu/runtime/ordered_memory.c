/* Stream-ordered allocation, which only a kernel of very many terms uses. Allocating early and
 * freeing after a wait is one of the orders that CUDA allows. */
#include "gpu/runtime/emulator.h"

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream) {
  (void)hStream;
  return cudaMalloc(devPtr, size);
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream) {
  const cudaError_t error = cudaStreamSynchronize(hStream);
  return error == cudaSuccess ? cudaFree(devPtr) : error;
}
