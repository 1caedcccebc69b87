/* The product that the stand-ins for cuBLAS and cuBLASLt both run. */
#ifndef TESS_TESTS_GPU_CUBLAS_GEMM_H
#define TESS_TESTS_GPU_CUBLAS_GEMM_H

#include <cublas_v2.h>
#include <tessera/core.h>

/* Column-major, with the extents that it is stored with. */
typedef struct matrices {
  char *data;
  tess_dtype dtype;
  bool transposed;
  int64_t rows, columns, leading, batch_stride;
} matrices;

typedef struct gemm {
  matrices a, b, c;
  int64_t k, batch;
  cublasComputeType_t compute;
  matrices bias;   /* one column, which is added to each of c's; or no data */
  char *workspace; /* what it holds is lost, before the factors are read and again at the end */
  size_t workspace_bytes;
  double alpha, beta;
} gemm;

tess_dtype tess_emulated_dtype_of(cudaDataType type);

/* Checks the call, reads its two factors, and puts it on the stream. */
cublasStatus_t tess_emulated_gemm(cudaStream_t stream, gemm call, const void *alpha,
                                  const void *beta);

#endif
