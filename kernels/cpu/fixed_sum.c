/* The three passes of a sum in fixed point. */
#include "kernels/cpu/number.h"
#include "kernels/fixed_point.h"

/* Elements of one lane, or else one element each of neighbouring lanes. */
typedef struct summed_run {
  const number *x;
  int64_t count;
  int64_t *exponents, *digits;
} summed_run;

static void add_to(int64_t *sums, tess_fixed_digits digits) {
  sums[0] += digits.high;
  sums[1] += digits.middle;
  sums[2] += digits.low;
}

static void exponent_along(summed_run r) {
  int32_t most = (int32_t)*r.exponents;
#pragma omp simd reduction(max : most)
  for (int64_t i = 0; i < r.count; i++) {
    const int32_t exponent = (int32_t)tess_exponent_of(r.x[i]);
    most = exponent > most ? exponent : most;
  }
  *r.exponents = most;
}

TESS_INLINE void finite_digits_along(summed_run r, int bits, bool squares) {
  const int64_t exponent = *r.exponents;
  int64_t high = 0, middle = 0, low = 0;
  for (int64_t i = 0; i < r.count; i++) {
    const tess_fixed_digits digits = tess_finite_digits(r.x[i], exponent, bits, squares);
    high += digits.high;
    middle += digits.middle;
    low += digits.low;
  }
  add_to(r.digits, (tess_fixed_digits){high, middle, low});
}

static void take_run(const tess_fixed_sum *call, summed_run r) {
  const bool along = call->lanes.inner == 1;
  if (call->pass == TESS_FIXED_EXPONENTS && along) {
    exponent_along(r);
  } else if (call->pass == TESS_FIXED_EXPONENTS) {
    for (int64_t i = 0; i < r.count; i++) {
      r.exponents[i] = tess_most(r.exponents[i], tess_exponent_of(r.x[i]));
    }
  } else if (!along || *r.exponents == TESS_EXPONENT_NOT_FINITE) {
    for (int64_t i = 0; i < r.count; i++) {
      const int64_t lane = along ? 0 : i;
      add_to(r.digits + lane * TESS_FIXED_DIGIT_COUNT,
             tess_digits_of(r.x[i], r.exponents[lane], call->bits, call->squares));
    }
  } else if (call->squares) {
    finite_digits_along(r, call->bits, true);
  } else {
    finite_digits_along(r, call->bits, false);
  }
}

void TYPED(fixed_sum)(tess_queue *queue, const tess_fixed_sum *call) {
  (void)queue;
  const tess_lanes lanes = call->lanes;
  if (call->pass == TESS_FIXED_RESULT) {
    for (int64_t lane = 0; lane < lanes.outer * lanes.inner; lane++) {
      ((number *)call->result)[lane] =
          (number)tess_sum_of_digits(call->digits + lane * TESS_FIXED_DIGIT_COUNT,
                                     call->exponents[lane], call->bits, call->squares);
    }
    return;
  }
  const bool along = lanes.inner == 1;
  const int64_t rows = along ? lanes.outer : lanes.outer * lanes.extent;
  const int64_t width = along ? lanes.extent : lanes.inner;
  _Alignas(CACHE_LINE) number scratch[CHUNK];
  for (int64_t row = 0; row < rows; row++) {
    for (int64_t column = 0; column < width; column += CHUNK) {
      const span part = {call->dtype, row * width + column, tess_least(CHUNK, width - column)};
      const int64_t lane = along ? row : row / lanes.extent * lanes.inner + column;
      take_run(call,
               (summed_run){read_wide(part, call->source, scratch), part.count,
                            call->exponents + lane, call->digits + lane * TESS_FIXED_DIGIT_COUNT});
    }
  }
}
