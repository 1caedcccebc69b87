/* The kernel tests' fixture for the CUDA table, on a GPU or on the stand-ins. */
#include "gpu/kernels/cuda_fixture.h"

#include <stdio.h>
#include <stdlib.h>

#include "core/status.h"
#include "kernels/cuda/table.h"

static tess_queue queue;
static void *workspace_memory;
static int64_t workspace_bytes;

void require_cuda(cudaError_t error) {
  if (error != cudaSuccess) tess_fatal(TESS_ERROR_DEVICE, "CUDA: %s", cudaGetErrorString(error));
}

void require_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  tess_fatal(TESS_ERROR_DEVICE, "cuBLAS: %s", cublasGetStatusString(status));
}

/* It is made anew whenever the size changes, so that it starts as NaNs and has its true end. */
static void *workspace(tess_queue *of, int64_t bytes) {
  if (workspace_memory && bytes == workspace_bytes) return workspace_memory;
  fixture_release(workspace_memory);
  workspace_memory = fixture_allocate(bytes);
  workspace_bytes = bytes;
  require_cuda(cudaMemsetAsync(workspace_memory, 0xff, bytes, of->stream));
  return workspace_memory;
}

int64_t last_workspace_bytes(void) { return workspace_bytes; }

void begin_counting_launches(void) {
  require_cuda(cudaStreamBeginCapture(queue.stream, cudaStreamCaptureModeThreadLocal));
}

int64_t end_counting_launches(void) {
  cudaGraph_t graph = NULL;
  size_t nodes = 0;
  require_cuda(cudaStreamEndCapture(queue.stream, &graph));
  require_cuda(cudaGraphGetNodes(graph, NULL, &nodes));
  require_cuda(cudaGraphDestroy(graph));
  return (int64_t)nodes;
}

const kernel_fixture *fixture_open(void) {
  int devices = 0;
  const cudaError_t error = cudaGetDeviceCount(&devices);
  if (error != cudaSuccess || devices == 0) {
    printf("there is no GPU: %s\n", cudaGetErrorString(error));
    return NULL;
  }
  static struct cudaDeviceProp properties;
  require_cuda(cudaSetDevice(0));
  require_cuda(cudaGetDeviceProperties(&properties, 0));
  cudaStream_t stream = NULL;
  require_cuda(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0));
  cublasHandle_t blas = NULL;
  require_blas(cublasCreate(&blas));
  require_blas(cublasSetStream(blas, stream));
  require_blas(cublasSetMathMode(blas, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  queue = (tess_queue){.stream = stream, .blas = blas, .workspace = workspace};
  static kernel_fixture fixture;
  const bool slow = TESSERA_IS_EMULATED && !getenv("TESSERA_EMULATED_LARGE");
  fixture = (kernel_fixture){properties.name, tess_cuda_kernels(), &queue, slow};
  return &fixture;
}

void fixture_close(void) {
  fixture_release(workspace_memory);
  workspace_memory = NULL;
  (void)cublasDestroy(queue.blas);
  require_cuda(cudaStreamDestroy(queue.stream));
}

void *fixture_allocate(int64_t bytes) {
  void *memory = NULL;
  require_cuda(cudaMalloc(&memory, bytes));
  return memory;
}

void fixture_release(void *memory) {
  fixture_wait();
  require_cuda(cudaFree(memory));
}

void fixture_upload(void *device, const void *host, int64_t bytes) {
  require_cuda(cudaMemcpyAsync(device, host, bytes, cudaMemcpyHostToDevice, queue.stream));
  fixture_wait();
}

void fixture_download(void *host, const void *device, int64_t bytes) {
  require_cuda(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, queue.stream));
  fixture_wait();
}

void fixture_wait(void) { require_cuda(cudaStreamSynchronize(queue.stream)); }
