/* From strided matrices to cuBLAS's column-major ones. */
#include "kernels/cuda/blas.h"

#include <cublas_v2.h>
#include <inttypes.h>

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
  const cublasComputeType_t compute = doubles ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F;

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
  if (status == CUBLAS_STATUS_SUCCESS) return;
  tess_fatal(TESS_ERROR_DEVICE,
             "cuBLAS failed in the kernel %s, on %" PRId64 " of [%" PRId64 ", %" PRId64
             "] by [%" PRId64 ", %" PRId64 "] in %s: %s",
             name, p.batch, product->m, p.k, p.k, product->n, tess_dtype_name(p.dtype),
             cublasGetStatusString(status));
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
