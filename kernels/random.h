/* Random values, each a function of a seed and a global index alone: Philox4x32-10, with the seed
 * for its key and the index in the first two words of its counter. */
#ifndef TESS_KERNELS_RANDOM_H
#define TESS_KERNELS_RANDOM_H

#include "kernels/casts.h"

#define R123_USE_SSE 0 /* Philox needs none of the intrinsics headers that this would bring in */
#ifdef __CUDACC__
#define R123_CUDA_DEVICE __host__ __device__
#endif
#include <Random123/philox.h>

TESS_INLINE philox4x32_ctr_t tess_random_words(uint64_t seed, int64_t index) {
  const philox4x32_ctr_t counter = {{(uint32_t)index, (uint32_t)((uint64_t)index >> 32), 0, 0}};
  const philox4x32_key_t key = {{(uint32_t)seed, (uint32_t)(seed >> 32)}};
  return philox4x32_R(10, counter, key);
}

/* The first 53 bits of two words, as a fraction. */
TESS_INLINE double tess_random_fraction(uint32_t high, uint32_t low) {
  const int32_t first = (int32_t)(high >> 8); /* in two parts, since AVX2 cannot convert an i64 */
  const int32_t rest = (int32_t)((high & 0xff) << 21 | low >> 11);
  return first / 16777216.0 + rest / 9007199254740992.0;
}

/* In [0, 1), and exact in that float dtype: the narrower ones cut the same number short, since
 * rounding it could give 1. */
TESS_INLINE tess_value tess_random_uniform(tess_dtype dtype, uint64_t seed, int64_t index) {
  const philox4x32_ctr_t words = tess_random_words(seed, index);
  if (dtype == TESS_F64) return tess_value_of_f64(tess_random_fraction(words.v[0], words.v[1]));
  const float fraction = (float)(int32_t)(words.v[0] >> 8) / 16777216.0F;
  const int dropped = dtype == TESS_BF16 ? 16 : dtype == TESS_F16 ? 13 : 0;
  return tess_value_of_f32(tess_f32_of_bits(tess_bits_of_f32(fraction) >> dropped << dropped));
}

/* The logarithm of a normal number, and below a sine, to f64's precision. Unlike libm's, they have
 * no branches, so a loop over them vectorises. */
TESS_INLINE double tess_random_log(double x) {
  const uint64_t root_half = UINT64_C(0x3fe6a09e667f3bcd);
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  bits += UINT64_C(0x3ff0000000000000) - root_half;
  const int32_t exponent = (int32_t)(bits >> 52) - 1023;
  bits = (bits & UINT64_C(0xfffffffffffff)) + root_half;
  memcpy(&x, &bits, sizeof x);
  const double s = (x - 1) / (x + 1); /* log x = 2 atanh s */
  double series = 0;
  TESS_UNROLLED
  for (int k = 21; k >= 1; k -= 2) series = series * (s * s) + 2.0 / k;
  return exponent * 0.6931471805599453 + s * series;
}

/* For x within a quarter turn of 0. */
TESS_INLINE double tess_random_sin(double x) {
  double series = 1;
  TESS_UNROLLED
  for (int k = 20; k >= 2; k -= 2) series = 1 - series * (x * x * (1.0 / (k * (k + 1))));
  return x * series;
}

/* Box and Muller's transform. It is done in f64 for every dtype, so that the platforms' last bits
 * all but never show in the narrower ones. */
TESS_INLINE tess_value tess_random_normal(uint64_t seed, int64_t index) {
  const philox4x32_ctr_t words = tess_random_words(seed, index);
  const double radius =
      sqrt(-2 * tess_random_log(1 - tess_random_fraction(words.v[0], words.v[1])));
  const double turns = tess_random_fraction(words.v[2], words.v[3]);
  const double cosine = tess_random_sin(6.283185307179586 * (fabs(turns - 0.5) - 0.25));
  return tess_value_of_f64(radius * cosine);
}

#endif
