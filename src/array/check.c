/* A call's arguments in words that are the same on every rank that gives the same ones. */
#include "array/check.h"

#include <inttypes.h>

#include "array/boundary.h"
#include "core/shape.h"

static void add(char **arguments, char *next) {
  char *longer = tess_format("%s%s%s", *arguments, **arguments ? ", " : "", next);
  free(next);
  free(*arguments);
  *arguments = longer;
}

/* An opaque value's shape is each rank's own. */
static char *describe(tess_dtype dtype, const tess_shape *shape, const tess_sharding *sharding) {
  TESS_AUTO_FREE char *placement = tess_sharding_describe(sharding);
  if (!shape || sharding->form == TESS_FORM_OPAQUE) return TESS_TAKE(placement);
  return tess_format("%s %s as %s", tess_dtype_name(dtype), tess_shape_text(*shape).text,
                     placement);
}

tess_status tess_check_call(tess_context *ctx, const tess_arguments *call) {
  TESS_AUTO_FREE char *arguments = TESS_NEW(char, 1);
  for (int i = 0; i < call->count; i++) {
    tess_array *operand = call->operands[i];
    /* Such an array differs by rank, and the call will refuse it with a better message. */
    const bool is_foreign = tess_array_check_read(operand) != TESS_OK;
    add(&arguments, is_foreign ? tess_format("an array of another group")
                               : describe(operand->dtype, &operand->shape, operand->sharding));
  }
  if (call->sharding) add(&arguments, describe(call->dtype, call->shape, call->sharding));
  if (call->seed) add(&arguments, tess_format("seed %" PRIu64, *call->seed));
  if (call->number) add(&arguments, tess_format("%.17g", *call->number));
  if (call->path) add(&arguments, tess_format("%s", call->path));
  return tess_compare_call(ctx, arguments);
}
