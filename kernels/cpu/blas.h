/* The BLAS that Tessera was built with. Its functions are taken from that library by name, so
 * another BLAS in the process never answers for it. */
#ifndef TESS_KERNELS_CPU_BLAS_H
#define TESS_KERNELS_CPU_BLAS_H

#include <tessera/core.h>

/* Loads BLAS, and sets the threads of all contexts' products, up to as many as it was built for. */
tess_status tess_cpu_set_threads(int threads);
int tess_cpu_threads(void); /* 0 until they are set */
const char *tess_cpu_blas_version(void);

/* c = a b, or c += a b, with a of [m, k], b of [k, n] and c by rows. Steps count elements. */
typedef struct tess_blas_product {
  tess_dtype dtype; /* f32 or f64 */
  int m, n, k;
  const void *a, *b;
  void *c;
  int a_step, b_step, c_step;
  bool a_by_rows, b_by_rows, adds;
} tess_blas_product;

/* On tess_cpu_threads() threads. The rest of the process keeps its own count for its own calls. If
 * BLAS's buffers do not fit in memory, the job ends. */
void tess_blas_multiply(const tess_blas_product *product);

#endif
