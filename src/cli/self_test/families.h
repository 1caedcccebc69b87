/* The self-test's computations: a small one for each family of kernels. */
#ifndef TESS_CLI_SELF_TEST_FAMILIES_H
#define TESS_CLI_SELF_TEST_FAMILIES_H

#include <tessera/tessera.h>

enum { MOST_OPERANDS = 3 };

typedef struct family_operands {
  tess_context *ctx;                 /* of one rank */
  tess_dtype dtype;                  /* under test. The reference has its values, but in f64. */
  tess_array *arrays[MOST_OPERANDS]; /* normally distributed */
} family_operands;

typedef struct kernel_family {
  const char *name;
  tess_array *(*compute)(const family_operands *in);
  tess_shape shapes[MOST_OPERANDS]; /* one of no axes ends them */
  bool has_gradients;
  bool needs_reproducible_mode;
} kernel_family;

/* The later ones use the kernels of the earlier ones, so the first to fail names the fault. */
extern const kernel_family kernel_families[];
extern const int kernel_family_count;

#endif
