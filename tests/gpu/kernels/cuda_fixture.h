/* The kernel fixture, for tests that also call CUDA themselves. */
#ifndef TESS_TESTS_GPU_CUDA_FIXTURE_H
#define TESS_TESTS_GPU_CUDA_FIXTURE_H

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include "kernels/fixture.h"

/* These end the program on a failure. */
void require_cuda(cudaError_t error);
void require_blas(cublasStatus_t status);

/* How many kernels the queue is given between these two calls. They need not run. */
void begin_counting_launches(void);
int64_t end_counting_launches(void);

int64_t last_workspace_bytes(void);

#endif
