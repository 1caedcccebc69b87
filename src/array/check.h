/* TESSERA_CHECK for the calls that take arrays, shardings and the like. */
#ifndef TESS_ARRAY_CHECK_H
#define TESS_ARRAY_CHECK_H

#include "runtime/check.h"

/* What must be alike on every rank, beside the call's name. Any of it may be left out. */
typedef struct tess_arguments {
  tess_array *const *operands; /* none is NULL */
  int count;
  tess_dtype dtype; /* with `shape`, of an array that is to be made */
  const tess_shape *shape;
  const tess_sharding *sharding;
  const uint64_t *seed;
  const double *number;
  const char *path;
} tess_arguments;

tess_status tess_check_call(tess_context *ctx, const tess_arguments *call);

/* Collective, within a frame: `TESS_CHECK_CALL(ctx, .operands = &x, .count = 1)`. It fails on every
 * rank if their calls differ. */
#define TESS_CHECK_CALL(ctx, ...) \
  (tess_checks_call(ctx) ? tess_check_call((ctx), &(const tess_arguments){__VA_ARGS__}) : TESS_OK)

#endif
