/* The exponential and its relatives. For f32 on a CPU they are branch-free, so that loops over them
 * vectorise, and within 3 ulp; elsewhere they are the platform's.
 *
 * tess_math_exp_normal may give 0 for a subnormal result, and infinity for one above 2^127. It is
 * for terms that are added to 1 or more, and spares later arithmetic the cost of subnormals. */
#ifndef TESS_KERNELS_ELEMENTARY_H
#define TESS_KERNELS_ELEMENTARY_H

#include "kernels/scalar.h"

TESS_INLINE double tess_math_exp_f64(double x) { return exp(x); }
TESS_INLINE double tess_math_exp_normal_f64(double x) { return exp(x); }
TESS_INLINE double tess_math_expm1_f64(double x) { return expm1(x); }
TESS_INLINE double tess_math_tanh_f64(double x) { return tanh(x); }
TESS_INLINE double tess_math_log_f64(double x) { return log(x); }

#ifdef __CUDA_ARCH__

TESS_INLINE float tess_math_exp_f32(float x) { return expf(x); }
TESS_INLINE float tess_math_exp_normal_f32(float x) { return expf(x); }
TESS_INLINE float tess_math_expm1_f32(float x) { return expm1f(x); }
TESS_INLINE float tess_math_tanh_f32(float x) { return tanhf(x); }
TESS_INLINE float tess_math_log_f32(float x) { return logf(x); }

#else

/* ln 2 in two parts, the first so short that its product with an exponent is exact. */
#define TESS_LN2_HEAD 0.693359375F
#define TESS_LN2_TAIL (-2.12194440e-4F)

/* e^x = 2^n (1 + excess). The low 9 bits of `exponent` are n + 127. */
typedef struct tess_exp_parts {
  uint32_t exponent;
  float excess;
} tess_exp_parts;

/* Of x held within [least, most]. A NaN gives a NaN excess. */
TESS_INLINE tess_exp_parts tess_exp_split(float x, float least, float most) {
  x = least > x ? least : x;
  x = most < x ? most : x;
  const float rounder = 12582912.0F + 127; /* 1.5 * 2^23: a sum with it has no fraction */
  const float shifted = tess_mul_add_f32(x, 1.44269504F, rounder);
  const float n = shifted - rounder;
  const float r = tess_mul_add_f32(n, -TESS_LN2_TAIL, tess_mul_add_f32(n, -TESS_LN2_HEAD, x));
  /* The series of (e^r - 1 - r) / r^2, economised for |r| <= ln 2 / 2. */
  float series = tess_mul_add_f32(r, 0.00139336F, 0.00836313F);
  series = tess_mul_add_f32(series, r, 0.04166647F);
  series = tess_mul_add_f32(series, r, 0.16666577F);
  series = tess_mul_add_f32(series, r, 0.5F);
  const tess_exp_parts parts = {tess_bits_of_f32(shifted), tess_mul_add_f32(series, r * r, r)};
  return parts;
}

TESS_INLINE float tess_math_exp_f32(float x) {
  const tess_exp_parts parts = tess_exp_split(x, -105.0F, 89.0F);
  /* 2^n is applied in two halves, since it need not be a float itself. */
  const uint32_t both = (parts.exponent + 127) & 511;
  const float first = tess_f32_of_bits(both / 2 << 23);
  return tess_mul_add_f32(parts.excess, first, first) * tess_f32_of_bits((both - both / 2) << 23);
}

TESS_INLINE float tess_math_exp_normal_f32(float x) {
  const tess_exp_parts parts = tess_exp_split(x, -88.0F, 89.0F);
  return (parts.excess + 1) * tess_f32_of_bits(parts.exponent << 23);
}

TESS_INLINE float tess_math_expm1_f32(float x) {
  const tess_exp_parts parts = tess_exp_split(x, -20.0F, 89.0F);
  const float half = tess_f32_of_bits((parts.exponent - 1) << 23);
  const float result = 2 * tess_mul_add_f32(parts.excess, half, half - 0.5F);
  return fabsf(x) < 1e-8F ? x : result;
}

TESS_INLINE float tess_math_tanh_f32(float x) {
  const tess_exp_parts parts = tess_exp_split(2 * fabsf(x), 0.0F, 20.0F);
  const float power = tess_f32_of_bits(parts.exponent << 23);
  const float grown = tess_mul_add_f32(parts.excess, power, power - 1);
  return copysignf(grown / (grown + 2), x);
}

TESS_INLINE float tess_math_log_f32(float x) {
  /* x = 2^n (1 + f), with 1 + f between the roots of 1/2 and of 2. */
  const uint32_t root_half = 0x3f3504f3;
  const bool subnormal = x < 1.17549435e-38F;
  const uint32_t bits = tess_bits_of_f32(subnormal ? x * 8388608.0F : x) + (0x3f800000 - root_half);
  const float n = (float)(int32_t)(bits >> 23) - (subnormal ? 150.0F : 127.0F);
  const float f = tess_f32_of_bits((bits & 0x7fffff) + root_half) - 1;
  /* log(1 + f) = 2 atanh s, and 2 s = f - s f. */
  const float s = f / (2 + f);
  const float z = s * s;
  float series = tess_mul_add_f32(z, 2.0F / 9, 2.0F / 7);
  series = tess_mul_add_f32(series, z, 2.0F / 5);
  series = tess_mul_add_f32(series, z, 2.0F / 3);
  const float small = tess_mul_add_f32(s, tess_mul_add_f32(series, z, -f), n * TESS_LN2_TAIL);
  float result = tess_mul_add_f32(n, TESS_LN2_HEAD, small + f);
  result = x < INFINITY ? result : x;
  result = x == 0 ? -INFINITY : result;
  return x < 0 ? NAN : result;
}

#endif
#endif
