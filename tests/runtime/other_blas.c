/* Stands in for another BLAS that a host program has loaded, such as NumPy's MKL. */
#include <stdlib.h>

#define ANSWER(name)                                      \
  __attribute__((visibility("default"))) void name(void); \
  void name(void) { _Exit(42); }

ANSWER(cblas_sgemm)
ANSWER(cblas_dgemm)
ANSWER(openblas_get_config)
ANSWER(openblas_set_num_threads)
