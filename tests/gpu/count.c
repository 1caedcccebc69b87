/* Prints how many GPUs CUDA sees. It asks without Tessera, so that a broken module fails its tests
 * and does not skip them. */
#include <cuda_runtime_api.h>
#include <stdio.h>

int main(void) {
  int count = 0;
  printf("%d\n", cudaGetDeviceCount(&count) == cudaSuccess ? count : 0);
  return 0;
}
