/* From strided matrices to cuBLAS's column-major ones. */
#include "kernels/cuda/blas.h"

#include <cublasLt.h>
#include <cublas_v2.h>
#include <inttypes.h>

#include "core/dtype.h"
#include "core/integer.h"
#include "core/status.h"

/* Some of cuBLAS's kernels lay the batch along a grid's third axis, and refuse a longer one. */
enum { MOST_MATRICES = 65535 };

static cudaDataType type_of(tess_dtype dtype) {
  switch (dtype) {
    case TESS_F16: return CUDA_R_16F;
    case TESS_BF16: return CUDA_R_16BF;
    case TESS_F32: return CUDA_R_32F;
    default: return CUDA_R_64F;
  }
}

static tess_matrices transposed(tess_matrices x) {
  return (tess_matrices){x.data, x.batch_stride, x.column_stride, x.row_stride};
}

typedef struct operand {
  cublasOperation_t operation;
  int64_t leading;
} operand;

/* Both strides can be 1, and then only one of the two readings has room for the rows. A stride that
 * is never stepped may be anything, so cuBLAS does not see it. */
static operand operand_of(tess_matrices x, int64_t rows, int64_t columns) {
  if (x.row_stride == 1 && x.column_stride >= rows) {
    return (operand){CUBLAS_OP_N, columns == 1 ? rows : x.column_stride};
  }
  return (operand){CUBLAS_OP_T, rows == 1 ? columns : x.row_stride};
}

/* cuBLAS cannot transpose c, but c' = b' a'. */
static tess_product with_column_major_result(const tess_product *product) {
  tess_product result = *product;
  if (operand_of(product->c, product->m, product->n).operation == CUBLAS_OP_N) return result;
  result.m = product->n;
  result.n = product->m;
  result.a = transposed(product->b);
  result.b = transposed(product->a);
  result.c = transposed(product->c);
  return result;
}

static cublasComputeType_t compute_type_of(const tess_queue *queue, tess_dtype dtype) {
  if (dtype == TESS_F64) return CUBLAS_COMPUTE_64F;
  return dtype == TESS_F32 && queue->allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                 : CUBLAS_COMPUTE_32F;
}

static void require_done(cublasStatus_t status, const char *name, const tess_product *product) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  tess_fatal(TESS_ERROR_DEVICE,
             "cuBLAS failed in the kernel %s, on %" PRId64 " of [%" PRId64 ", %" PRId64
             "] by [%" PRId64 ", %" PRId64 "] in %s: %s",
             name, product->batch, product->m, product->k, product->k, product->n,
             tess_dtype_name(product->dtype), cublasGetStatusString(status));
}

static void multiply(tess_queue *queue, const char *name, const tess_product *product,
                     tess_dtype c_dtype, double scale) {
  const tess_product p = with_column_major_result(product);
  const operand a = operand_of(p.a, p.m, p.k);
  const operand b = operand_of(p.b, p.k, p.n);
  const operand c = operand_of(p.c, p.m, p.n);
  const cudaDataType type = type_of(p.dtype);

  const bool doubles = p.dtype == TESS_F64;
  const double factors_f64[] = {scale, p.accumulates};
  const float factors_f32[] = {(float)scale, p.accumulates};
  const void *alpha = doubles ? (const void *)&factors_f64[0] : &factors_f32[0];
  const void *beta = doubles ? (const void *)&factors_f64[1] : &factors_f32[1];
  const cublasComputeType_t compute = compute_type_of(queue, p.dtype);

  const cublasStatus_t status =
      p.batch == 1
          ? cublasGemmEx_64(queue->blas, a.operation, b.operation, p.m, p.n, p.k, alpha, p.a.data,
                            type, a.leading, p.b.data, type, b.leading, beta, p.c.data,
                            type_of(c_dtype), c.leading, compute, CUBLAS_GEMM_DEFAULT)
          : cublasGemmStridedBatchedEx_64(queue->blas, a.operation, b.operation, p.m, p.n, p.k,
                                          alpha, p.a.data, type, a.leading, p.a.batch_stride,
                                          p.b.data, type, b.leading, p.b.batch_stride, beta,
                                          p.c.data, type_of(c_dtype), c.leading, p.c.batch_stride,
                                          p.batch, compute, CUBLAS_GEMM_DEFAULT);
  require_done(status, name, product);
}

static void skip_matrices(tess_matrices *x, int64_t count, tess_dtype dtype) {
  x->data = (char *)x->data + count * x->batch_stride * tess_dtype_size(dtype);
}

void tess_cuda_gemm(tess_queue *queue, const char *name, const tess_product *product,
                    tess_dtype c_dtype, double scale) {
  for (int64_t first = 0; first < product->batch; first += MOST_MATRICES) {
    tess_product part = *product;
    part.batch = tess_least(product->batch - first, MOST_MATRICES);
    skip_matrices(&part.a, first, part.dtype);
    skip_matrices(&part.b, first, part.dtype);
    skip_matrices(&part.c, first, c_dtype);
    multiply(queue, name, &part, c_dtype, scale);
  }
}

bool tess_cuda_is_aligned(const tess_matrices *x, int64_t batch, tess_dtype dtype) {
  const int64_t steps =
      tess_most(x->row_stride, x->column_stride) | (batch > 1 ? x->batch_stride : 0);
  return ((uintptr_t)x->data | (uint64_t)(steps * tess_dtype_size(dtype))) % TESS_GEMM_ALIGNMENT ==
         0;
}

typedef struct lt_product {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, c;
  cublasLtMatmulPreferenceOpaque_t preference;
} lt_product;

static cublasStatus_t lay_out(cublasLtMatrixLayout_t layout, tess_dtype dtype, operand x,
                              int64_t rows, int64_t columns) {
  const bool is_turned = x.operation == CUBLAS_OP_T;
  return cublasLtMatrixLayoutInit(layout, type_of(dtype), is_turned ? columns : rows,
                                  is_turned ? rows : columns, x.leading);
}

#define SET_OPERATION(lt, name, value)                                                    \
  cublasLtMatmulDescSetAttribute(&(lt)->operation, CUBLASLT_MATMUL_DESC_##name, &(value), \
                                 sizeof(value))
#define SET_PREFERENCE(lt, name, value)                                                          \
  cublasLtMatmulPreferenceSetAttribute(&(lt)->preference, CUBLASLT_MATMUL_PREF_##name, &(value), \
                                       sizeof(value))

/* The bias runs down the columns of p's column-major c. Parts of a sum are added in f32 alone,
 * in a step of their own. */
static bool describe(const tess_queue *queue, const tess_product *p, lt_product *lt) {
  const operand a = operand_of(p->a, p->m, p->k), b = operand_of(p->b, p->k, p->n);
  const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  const uint32_t alignment = TESS_GEMM_ALIGNMENT, schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  const uint64_t most_bytes = TESS_GEMM_WORKSPACE_BYTES;
  return !(cublasLtMatmulDescInit(&lt->operation, compute_type_of(queue, p->dtype), CUDA_R_32F) ||
           SET_OPERATION(lt, TRANSA, a.operation) || SET_OPERATION(lt, TRANSB, b.operation) ||
           SET_OPERATION(lt, EPILOGUE, epilogue) || SET_OPERATION(lt, BIAS_POINTER, p->bias) ||
           lay_out(&lt->a, p->dtype, a, p->m, p->k) || lay_out(&lt->b, p->dtype, b, p->k, p->n) ||
           lay_out(&lt->c, p->dtype, operand_of(p->c, p->m, p->n), p->m, p->n) ||
           cublasLtMatmulPreferenceInit(&lt->preference) ||
           SET_PREFERENCE(lt, MAX_WORKSPACE_BYTES, most_bytes) ||
           SET_PREFERENCE(lt, REDUCTION_SCHEME_MASK, schemes) ||
           SET_PREFERENCE(lt, MIN_ALIGNMENT_A_BYTES, alignment) ||
           SET_PREFERENCE(lt, MIN_ALIGNMENT_B_BYTES, alignment) ||
           SET_PREFERENCE(lt, MIN_ALIGNMENT_C_BYTES, alignment) ||
           SET_PREFERENCE(lt, MIN_ALIGNMENT_D_BYTES, alignment));
}

bool tess_cuda_gemm_with_bias(tess_queue *queue, const tess_product *product) {
  const tess_dtype dtype = product->dtype;
  const int64_t longest = tess_most(tess_most(product->m, product->n), product->k);
  if (dtype == TESS_F64 || product->batch > 1 || longest > INT32_MAX ||
      operand_of(product->c, product->m, product->n).operation == CUBLAS_OP_N ||
      (uintptr_t)product->bias % TESS_GEMM_ALIGNMENT != 0 ||
      !tess_cuda_is_aligned(&product->a, 1, dtype) ||
      !tess_cuda_is_aligned(&product->b, 1, dtype) ||
      !tess_cuda_is_aligned(&product->c, 1, dtype)) {
    return false;
  }
  const tess_product p = with_column_major_result(product);
  cublasLtHandle_t handle = queue->blas; /* every cuBLAS handle is one of cuBLASLt's too */
  lt_product lt;
  cublasLtMatmulHeuristicResult_t best;
  int found = 0;
  if (!describe(queue, &p, &lt) ||
      cublasLtMatmulAlgoGetHeuristic(handle, &lt.operation, &lt.a, &lt.b, &lt.c, &lt.c,
                                     &lt.preference, 1, &best, &found) ||
      found == 0) {
    return false;
  }
  const float alpha = 1, beta = p.accumulates;
  const size_t bytes = best.workspaceSize;
  void *workspace = bytes > 0 ? queue->workspace(queue, (int64_t)bytes) : NULL;
  require_done(
      cublasLtMatmul(handle, &lt.operation, &alpha, p.a.data, &lt.a, p.b.data, &lt.b, &beta,
                     p.c.data, &lt.c, p.c.data, &lt.c, &best.algo, workspace, bytes, queue->stream),
      "product", product);
  return true;
}
