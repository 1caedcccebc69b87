/* Matrix products by cuBLAS. */
#ifndef TESS_KERNELS_CUDA_BLAS_H
#define TESS_KERNELS_CUDA_BLAS_H

#include "kernels/calls/product.h"

#ifdef __cplusplus
extern "C" {
#endif

/* c = scale a b (+ c), of floats, with no extent 0 and without the bias. c is of `c_dtype`, which
 * is the product's dtype or its wide one. `name` is the kernel's, for a failure's message. */
void tess_cuda_gemm(tess_queue *queue, const char *name, const tess_product *product,
                    tess_dtype c_dtype, double scale);

/* c = a b + bias (+ c) in one pass, by cuBLASLt. False, with nothing done, unless the product is a
 * single aligned one that cuBLASLt has a kernel for. It asks the queue for the workspace that this
 * kernel needs, and only if it returns true. */
bool tess_cuda_gemm_with_bias(tess_queue *queue, const tess_product *product);

/* The most that it asks for, which is what NVIDIA advises for Hopper. The choice of kernel, and so
 * a product's bits, follow from this, so it must not depend on how much memory is free. */
enum { TESS_GEMM_WORKSPACE_BYTES = 32 << 20 };

/* cuBLAS's fast kernels need each row or column of a matrix to start at a multiple of this. */
enum { TESS_GEMM_ALIGNMENT = 16 };
bool tess_cuda_is_aligned(const tess_matrices *x, int64_t batch, tess_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
