/* Prints how many GPUs CUDA sees. It asks without Tessera, so that a broken module fails its tests
 * and does not skip them. */
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error != cudaSuccess) {
    fprintf(stderr, "CUDA %d finds no GPU: %s\n", CUDART_VERSION / 1000, cudaGetErrorString(error));
  }
  printf("%d\n", error == cudaSuccess ? count : 0);
  return 0;
}
