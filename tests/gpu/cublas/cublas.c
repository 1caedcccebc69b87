/* A stand-in for the cuBLAS calls that Tessera makes. It refuses what cuBLAS refuses, stops at what
 * a GPU would fault on, and multiplies in the stream's order with the host's BLAS. */
#include "gpu/cublas/gemm.h"

#include <cblas.h>
#include <cublas_v2.h>
#include <stdlib.h>

#include "core/integer.h"
#include "gpu/runtime/emulator.h"
#include "kernels/casts.h"

struct cublasContext {
  cudaStream_t stream;
};

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  *handle = calloc(1, sizeof **handle);
  return *handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  handle->stream = streamId;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetVersion(cublasHandle_t handle, int *version) {
  *version = (int)tess_emulator_setting("TESSERA_EMULATED_CUBLAS_VERSION", CUBLAS_VERSION);
  return handle ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED;
}

/* The modes that lose precision are not emulated. */
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  const bool exact = (mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) == 0;
  return exact ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

const char *cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS: return "success";
    case CUBLAS_STATUS_NOT_INITIALIZED: return "not initialised";
    case CUBLAS_STATUS_ALLOC_FAILED: return "allocation failed";
    case CUBLAS_STATUS_INVALID_VALUE: return "invalid value";
    case CUBLAS_STATUS_NOT_SUPPORTED: return "not supported";
    case CUBLAS_STATUS_EXECUTION_FAILED: return "execution failed";
    default: return "unknown status";
  }
}

tess_dtype tess_emulated_dtype_of(cudaDataType type) {
  switch (type) {
    case CUDA_R_16F: return TESS_F16;
    case CUDA_R_16BF: return TESS_BF16;
    case CUDA_R_32F: return TESS_F32;
    case CUDA_R_64F: return TESS_F64;
    default: return TESS_NO_DTYPE;
  }
}

static int64_t size_of(tess_dtype dtype) {
  return dtype == TESS_F64 ? 8 : dtype == TESS_F32 ? 4 : 2;
}

static matrices as_stored(matrices x, cublasOperation_t operation) {
  if (operation == CUBLAS_OP_N) return x;
  return (matrices){x.data, x.dtype, true, x.columns, x.rows, x.leading, x.batch_stride};
}

static bool is_valid(const matrices *x) {
  return x->rows >= 0 && x->columns >= 0 && x->leading >= tess_most(x->rows, 1);
}

/* The real rows of cublasGemmEx's table of types, for the compute types that Tessera uses. */
static bool is_supported(const gemm *call) {
  const tess_dtype in = call->a.dtype, out = call->c.dtype;
  if (in == TESS_NO_DTYPE || in != call->b.dtype) return false;
  if (in == TESS_F64) return call->compute == CUBLAS_COMPUTE_64F && out == TESS_F64;
  if (call->compute == CUBLAS_COMPUTE_32F_FAST_TF32) return in == TESS_F32 && out == TESS_F32;
  return call->compute == CUBLAS_COMPUTE_32F && (out == in || out == TESS_F32);
}

/* cuBLAS would take a matrix whose columns start or end misaligned, but on kernels that are several
 * times slower. */
static void require_aligned_if_large(const gemm *call, const matrices *x, const char *name) {
  const int64_t m = call->c.rows, n = call->c.columns, k = call->k, size = size_of(x->dtype);
  if (size_of(call->a.dtype) != 2 && call->compute != CUBLAS_COMPUTE_32F_FAST_TF32) return;
  if (m < 128 || n < 128 || k < 128 || (double)m * (double)n * (double)k < 0x1p27) return;
  if ((uintptr_t)x->data % 16 || x->leading * size % 16 || x->rows * size % 16 ||
      (call->batch > 1 && x->batch_stride * size % 16)) {
    tess_emulator_refuse("cuBLAS's %s is large, and not aligned to 16 bytes", name);
  }
}

static void require_reachable(const matrices *x, int64_t batch, const char *name) {
  if (x->rows == 0 || x->columns == 0) return;
  const int64_t size = size_of(x->dtype), reach = (batch - 1) * x->batch_stride;
  const int64_t count = llabs(reach) + (x->columns - 1) * x->leading + x->rows;
  if ((uintptr_t)x->data % size != 0) tess_emulator_refuse("cuBLAS's %s is misaligned", name);
  if (tess_emulator_memory_of(x->data + tess_least(reach, 0) * size, count * size) ==
      TESS_EMULATOR_HOST) {
    tess_emulator_refuse("cuBLAS's %s is not within device memory", name);
  }
}

static tess_dtype wide_of(const gemm *call) {
  return call->a.dtype == TESS_F64 ? TESS_F64 : TESS_F32;
}

/* One matrix of the batch, to or from a dense wide one. */
static void exchange(const gemm *call, const matrices *x, int64_t item, void *dense, bool reads) {
  const tess_dtype wide = wide_of(call);
  const int64_t row_bytes = x->rows * size_of(wide);
  for (int64_t column = 0; column < x->columns && x->rows > 0; column++) {
    char *stored = x->data + (item * x->batch_stride + column * x->leading) * size_of(x->dtype);
    char *packed = (char *)dense + column * row_bytes;
    if (x->dtype == wide) {
      memcpy(reads ? packed : stored, reads ? stored : packed, row_bytes);
      continue;
    }
    for (int64_t row = 0; row < x->rows; row++) {
      if (reads) {
        tess_store_value(TESS_F32, packed, row, tess_load_value(x->dtype, stored, row));
      } else {
        tess_store_value(x->dtype, stored, row, tess_load_value(TESS_F32, packed, row));
      }
    }
  }
}

static void *dense_for(const gemm *call, const matrices *x) {
  void *dense = x->rows <= INT32_MAX && x->columns <= INT32_MAX
                    ? calloc(x->rows * x->columns + 1, size_of(wide_of(call)))
                    : NULL;
  if (!dense) tess_emulator_refuse("a matrix is too large for the cuBLAS stand-in");
  return dense;
}

/* As TF32 does, which keeps 10 bits of an f32's 23. */
static void drop_precision(const matrices *x, uint32_t *dense) {
  for (int64_t i = 0; i < x->rows * x->columns; i++) dense[i] &= 0xffffe000U;
}

static void add_bias(const gemm *call, float *c) {
  float *bias = dense_for(call, &call->bias);
  exchange(call, &call->bias, 0, bias, true);
  for (int64_t i = 0; i < call->c.rows * call->c.columns; i++) c[i] += bias[i % call->c.rows];
  free(bias);
}

static int64_t bytes_of(const matrices *x, int64_t batch) {
  return x->rows * x->columns * size_of(x->dtype) * (x->batch_stride ? batch : 1);
}

static void count(const gemm *call) {
  const int64_t read = bytes_of(&call->a, call->batch) + bytes_of(&call->b, call->batch);
  const int64_t operations = 2 * call->batch * call->c.rows * call->c.columns * call->k;
  const int64_t passes = call->beta != 0 ? 2 : 1;
  tess_emulator_count("cublasGemmEx", (tess_emulator_counts){
                                          .bytes = read + passes * bytes_of(&call->c, call->batch),
                                          .operations = operations});
}

static void fill_workspace_with_nans(const gemm *call) {
  if (call->workspace_bytes > 0) memset(call->workspace, 0xff, call->workspace_bytes);
}

static void multiply(void *closure) {
  const gemm *call = closure;
  count(call);
  if (tess_emulator_is_dry()) return;
  fill_workspace_with_nans(call);
  void *a = dense_for(call, &call->a), *b = dense_for(call, &call->b);
  void *c = dense_for(call, &call->c);
  const enum CBLAS_TRANSPOSE op_a = call->a.transposed ? CblasTrans : CblasNoTrans;
  const enum CBLAS_TRANSPOSE op_b = call->b.transposed ? CblasTrans : CblasNoTrans;
  const int m = (int)call->c.rows, n = (int)call->c.columns, k = (int)call->k;
  const int lda = (int)tess_most(call->a.rows, 1), ldb = (int)tess_most(call->b.rows, 1);
  for (int64_t item = 0; item < call->batch; item++) {
    exchange(call, &call->a, item, a, true);
    exchange(call, &call->b, item, b, true);
    if (call->compute == CUBLAS_COMPUTE_32F_FAST_TF32 ||
        (call->a.dtype == TESS_F32 && tess_emulator_injects("tf32"))) {
      drop_precision(&call->a, a);
      drop_precision(&call->b, b);
    }
    if (call->beta != 0) exchange(call, &call->c, item, c, true);
    if (wide_of(call) == TESS_F64) {
      cblas_dgemm(CblasColMajor, op_a, op_b, m, n, k, call->alpha, a, lda, b, ldb, call->beta, c,
                  m);
    } else {
      cblas_sgemm(CblasColMajor, op_a, op_b, m, n, k, (float)call->alpha, a, lda, b, ldb,
                  (float)call->beta, c, m);
    }
    if (call->bias.data) add_bias(call, c);
    exchange(call, &call->c, item, c, false);
  }
  fill_workspace_with_nans(call);
  free(a);
  free(b);
  free(c);
}

static double factor_at(const gemm *call, const void *factor) {
  if (tess_emulator_memory_of(factor, 1) == TESS_EMULATOR_DEVICE) {
    tess_emulator_refuse("cuBLAS's alpha and beta must be on the host");
  }
  return tess_value_to_f64(tess_load_value(wide_of(call), factor, 0));
}

cublasStatus_t tess_emulated_gemm(cudaStream_t stream, gemm call, const void *alpha,
                                  const void *beta) {
  if (!is_valid(&call.a) || !is_valid(&call.b) || !is_valid(&call.c) || call.batch < 0 || !alpha ||
      !beta) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (!is_supported(&call) || call.batch > UINT16_MAX) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (call.c.rows == 0 || call.c.columns == 0 || call.batch == 0) return CUBLAS_STATUS_SUCCESS;
  if (call.batch > 1 && llabs(call.c.batch_stride) < call.c.rows) {
    tess_emulator_refuse("cuBLAS's results overlap");
  }
  const matrices *const operands[] = {&call.a, &call.b, &call.c};
  const char *const names[] = {"A", "B", "C"};
  for (int i = 0; i < 3; i++) {
    require_reachable(operands[i], call.batch, names[i]);
    require_aligned_if_large(&call, operands[i], names[i]);
  }
  require_reachable(&call.bias, 1, "bias");
  call.alpha = factor_at(&call, alpha);
  call.beta = factor_at(&call, beta);
  const cudaError_t error =
      tess_emulator_launch(stream, "cublasGemmEx", multiply, &call, sizeof call);
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
    int64_t k, const void *alpha, const void *A, cudaDataType Atype, int64_t lda, long long strideA,
    const void *B, cudaDataType Btype, int64_t ldb, long long strideB, const void *beta, void *C,
    cudaDataType Ctype, int64_t ldc, long long strideC, int64_t batchCount,
    cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  const gemm call = {
      as_stored((matrices){(char *)A, tess_emulated_dtype_of(Atype), false, m, k, lda, strideA},
                transa),
      as_stored((matrices){(char *)B, tess_emulated_dtype_of(Btype), false, k, n, ldb, strideB},
                transb),
      {C, tess_emulated_dtype_of(Ctype), false, m, n, ldc, strideC},
      k,
      batchCount,
      computeType};
  if (transa > CUBLAS_OP_C || transb > CUBLAS_OP_C) return CUBLAS_STATUS_INVALID_VALUE;
  if (algo != CUBLAS_GEMM_DEFAULT) return CUBLAS_STATUS_NOT_SUPPORTED;
  return tess_emulated_gemm(handle->stream, call, alpha, beta);
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t transa,
                               cublasOperation_t transb, int64_t m, int64_t n, int64_t k,
                               const void *alpha, const void *A, cudaDataType Atype, int64_t lda,
                               const void *B, cudaDataType Btype, int64_t ldb, const void *beta,
                               void *C, cudaDataType Ctype, int64_t ldc,
                               cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
  return cublasGemmStridedBatchedEx_64(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                       Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType, algo);
}
