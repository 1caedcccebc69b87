/* TESSERA_CHECK: a collective call begins by comparing itself with the other ranks' calls. */
#ifndef TESS_ARRAY_CHECK_H
#define TESS_ARRAY_CHECK_H

#include "array/context.h"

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
 * rank if their calls differ. Calls that the library makes itself are not compared, nor are those
 * of a rank that is working alone. */
#define TESS_CHECK_CALL(ctx, ...)                                     \
  ((ctx)->settings.check && (ctx)->frame_depth == 1 && !(ctx)->solo   \
       ? tess_check_call((ctx), &(const tess_arguments){__VA_ARGS__}) \
       : TESS_OK)

/* Collective. Ends the job unless all ranks begin the move of that name, and each piece that one
 * sends is one that another expects. That catches arguments which a call does not compare. */
void tess_check_move(tess_context *ctx, const tess_plan *plan, const char *name);

#endif
