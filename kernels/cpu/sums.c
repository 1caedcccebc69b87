/* Folds contiguous elements, in several vectors at once to hide the latency of each step. */
#include "kernels/cpu/sums.h"

enum { CHAINS = 4, STEP = CHAINS * LANES, LEAF = 16 * STEP };

TESS_INLINE vector terms_at(const number *x, const number *y, bool multiplies, int64_t i) {
  vector terms = *(const vector *)(x + i);
  if (multiplies) terms *= *(const vector *)(y + i);
  return terms;
}

TESS_INLINE number sum_leaf(const number *x, const number *y, bool multiplies, int64_t count) {
  vector chains[CHAINS] = {0};
  int64_t i = 0;
  for (; i + STEP <= count; i += STEP) {
    TESS_UNROLLED
    for (int chain = 0; chain < CHAINS; chain++)
      chains[chain] += terms_at(x, y, multiplies, i + chain * LANES);
  }
  for (; i + LANES <= count; i += LANES) chains[0] += terms_at(x, y, multiplies, i);
  wrapping rest = 0;
  for (; i < count; i++) rest += multiplies ? FORMULA(mul)(x[i], y[i]) : x[i];
  wrapping lanes[LANES];
  *(vector *)lanes = (chains[0] + chains[1]) + (chains[2] + chains[3]);
  TESS_UNROLLED
  for (int level = 1; level <= __builtin_ctz(LANES); level++) {
    const int half = LANES >> level;
    TESS_UNROLLED
    for (int lane = 0; lane < half; lane++) lanes[lane] += lanes[lane + half];
  }
  return (number)(lanes[0] + rest);
}

number TYPED(sum)(const number *x, int64_t count) {
  if (count <= LEAF) return sum_leaf(x, NULL, false, count);
  const int64_t half = tess_round_up(count / 2, STEP);
  const number first = TYPED(sum)(x, half);
  return FORMULA(add)(first, TYPED(sum)(x + half, count - half));
}

number TYPED(dot)(const number *x, const number *y, int64_t count) {
  if (count <= LEAF) return sum_leaf(x, y, true, count);
  const int64_t half = tess_round_up(count / 2, STEP);
  const number first = TYPED(dot)(x, y, half);
  return FORMULA(add)(first, TYPED(dot)(x + half, y + half, count - half));
}

TESS_INLINE number better(number a, number b, bool greatest) {
  return greatest ? FORMULA(maximum)(a, b) : FORMULA(minimum)(a, b);
}

TESS_INLINE number extreme(const number *x, int64_t count, bool greatest) {
  if (count < STEP) {
    number best = x[0];
    for (int64_t i = 1; i < count; i++) best = better(best, x[i], greatest);
    return best;
  }
  /* Seeing an element twice does no harm, so the last step may overlap the one before. */
  number best[STEP];
  memcpy(best, x + count - STEP, sizeof best);
  for (int64_t i = 0; i + STEP < count; i += STEP) {
#pragma omp simd
    for (int lane = 0; lane < STEP; lane++) best[lane] = better(best[lane], x[i + lane], greatest);
  }
  TESS_UNROLLED
  for (int level = 1; level <= __builtin_ctz(STEP); level++) {
    const int half = STEP >> level;
#pragma omp simd
    for (int lane = 0; lane < half; lane++)
      best[lane] = better(best[lane], best[lane + half], greatest);
  }
  return best[0];
}

number TYPED(greatest)(const number *x, int64_t count) { return extreme(x, count, true); }
number TYPED(least)(const number *x, int64_t count) { return extreme(x, count, false); }
