/* A sum in fixed point: the ranks agree on the greatest exponent, and then add integers. */
#include "ops/fixed_sum.h"

#include "core/integer.h"
#include "ops/operand.h"

enum { WIDEST_DIGIT = 50 };

/* So that the digits of `length` terms add up to less than 2^62. */
static int digit_bits(int64_t length) {
  return (int)tess_least(WIDEST_DIGIT, __builtin_clzll((uint64_t)length | 1) - 2);
}

/* Zeros, with `per_lane` of them for each element of a tile, in a row. */
static tess_array *words_like(const tess_array *pending, int64_t per_lane,
                              tess_reduction reduction) {
  tess_context *ctx = tess_context_of(pending);
  tess_spec spec = pending->sharding->spec;
  if (spec.partial) spec.reduction = reduction;
  tess_shape shape = pending->shape.ndim ? pending->shape : TESS_SHAPE(1);
  const int last = shape.ndim - 1;
  tess_split *split = &spec.splits[last];
  if (split->count > 0) {
    int64_t *cuts = tess_cuts_of(ctx, spec.mesh, split, shape.dims[last]);
    for (int part = 0; part <= tess_split_parts(spec.mesh, split); part++) cuts[part] *= per_lane;
    split->cuts = cuts;
  }
  shape.dims[last] *= per_lane;
  return tess_array_zeros(ctx, TESS_I64, shape, tess_sharding_in_scope(ctx, &spec));
}

static void take_parts(tess_context *ctx, tess_fixed_sum call, const tess_summands *summands) {
  for (const tess_terms *part = summands->parts; part - summands->parts < summands->count; part++) {
    call.dtype = part->dtype;
    call.lanes = part->lanes;
    call.source = part->source;
    TESS_LAUNCH(ctx, fixed_sum, &call);
  }
}

tess_array *tess_sum_in_fixed_point(const tess_array *pending, tess_summands summands) {
  tess_context *ctx = tess_context_of(pending);
  tess_array *exponents = words_like(pending, 1, TESS_MAX);
  tess_array *digits = words_like(pending, TESS_FIXED_DIGIT_COUNT, TESS_SUM);
  tess_fixed_sum call = {.pass = TESS_FIXED_EXPONENTS,
                         .squares = summands.squares,
                         .bits = digit_bits(summands.length),
                         .exponents = (int64_t *)exponents->data,
                         .digits = (int64_t *)digits->data};
  take_parts(ctx, call, &summands);
  tess_array_finish_reduction(exponents);

  call.pass = TESS_FIXED_DIGITS;
  call.exponents = (int64_t *)exponents->data;
  take_parts(ctx, call, &summands);
  tess_array_finish_reduction(digits);

  tess_array *sum = tess_array_create(ctx, pending->dtype, pending->shape,
                                      tess_sharding_reduced(ctx, pending->sharding));
  call.pass = TESS_FIXED_RESULT;
  call.dtype = sum->dtype;
  call.lanes = (tess_lanes){sum->count, 0, 1};
  call.digits = (int64_t *)digits->data;
  call.result = sum->data;
  TESS_LAUNCH(ctx, fixed_sum, &call);
  return sum;
}
