/* The 8-bit floats, held as their bits. Narrowing rounds to nearest even and does not saturate:
 * what is too large becomes an infinity, or a NaN in a format that has none. */
#ifndef TESS_KERNELS_FLOAT8_H
#define TESS_KERNELS_FLOAT8_H

#include <tessera/core.h>

#include "kernels/scalar.h"

/* A format with a sign, which is any but E8M0. The code after `greatest` is its infinity or its
 * NaN. In the FNUZ formats that is 0x80, so they have no negative zero. */
typedef struct tess_float8_format {
  uint32_t mantissa_bits, bias;
  uint32_t greatest; /* the code of the greatest finite value */
} tess_float8_format;

enum { TESS_FLOAT8_SIGN = 0x80, TESS_E5M2_INFINITY = 0x7c, TESS_E8M0_NAN = 0xff };

TESS_INLINE tess_float8_format tess_float8_format_of(tess_dtype dtype) {
  const tess_float8_format e4m3 = {3, 7, 0x7e}, e4m3fnuz = {3, 8, 0x7f};
  const tess_float8_format e5m2 = {2, 15, 0x7b}, e5m2fnuz = {2, 16, 0x7f};
  if (dtype == TESS_F8_E4M3) return e4m3;
  if (dtype == TESS_F8_E5M2) return e5m2;
  return dtype == TESS_F8_E4M3FNUZ ? e4m3fnuz : e5m2fnuz;
}

/* The float whose last bit is worth the format's least subnormal. Adding it to a small value rounds
 * that value to the format, and leaves its code in the low bits. */
TESS_INLINE float tess_float8_rounder(tess_float8_format format) {
  return tess_f32_of_bits((127 + 24 - format.bias - format.mantissa_bits) << 23);
}

TESS_INLINE float tess_f32_from_signed_float8(tess_float8_format format, uint32_t code) {
  const uint32_t size = code & 0x7f;
  const float rounder = tess_float8_rounder(format);
  const float subnormal = tess_f32_of_bits(tess_bits_of_f32(rounder) + size) - rounder;
  uint32_t bits = (size << (23 - format.mantissa_bits)) + ((127 - format.bias) << 23);
  bits = size >> format.mantissa_bits ? bits : tess_bits_of_f32(subnormal);
  const uint32_t special = size == TESS_E5M2_INFINITY ? 0x7f800000 : 0x7fc00000;
  bits = ((size > format.greatest) | (code == format.greatest + 1)) ? special : bits;
  return tess_f32_of_bits(bits | (code & TESS_FLOAT8_SIGN) << 24);
}

TESS_INLINE uint32_t tess_signed_float8_from_f32(tess_float8_format format, float value) {
  const uint32_t size = tess_bits_of_f32(value) & 0x7fffffff;
  const uint32_t dropped = 23 - format.mantissa_bits, beyond = format.greatest + 1;
  const uint32_t under_half = (1U << (dropped - 1)) - 1;
  const float rounder = tess_float8_rounder(format);
  const uint32_t subnormal = tess_bits_of_f32(fabsf(value) + rounder) - tess_bits_of_f32(rounder);
  uint32_t code =
      (size - ((127 - format.bias) << 23) + under_half + (size >> dropped & 1)) >> dropped;
  code = size < (128 - format.bias) << 23 ? subnormal : code;
  code = code < beyond ? code : beyond;
  code = ((size > 0x7f800000) & (beyond < 0x7f)) ? 0x7f : code; /* a NaN, not E5M2's infinity */
  const bool is_unsigned_zero = (code == 0) & (beyond == TESS_FLOAT8_SIGN);
  return is_unsigned_zero ? 0 : code | (tess_bits_of_f32(value) >> 24 & TESS_FLOAT8_SIGN);
}

/* E8M0 is 2^(code - 127): an f32's exponent alone. Code 0 is a subnormal f32, not zero. */
TESS_INLINE float tess_f32_from_e8m0(uint32_t code) {
  return tess_f32_of_bits(code << 23 | (code == 0 || code == TESS_E8M0_NAN ? 0x400000 : 0));
}

/* Ties go up. Zero becomes the least value, and a negative number NaN. */
TESS_INLINE uint32_t tess_e8m0_from_f32(float value) {
  const uint32_t bits = value == 0 ? 0 : tess_bits_of_f32(value);
  if (bits >= 0x7f800000) return TESS_E8M0_NAN;
  return bits < 0x600000 ? 0 : (bits + 0x400000) >> 23;
}

TESS_INLINE float tess_f32_from_float8(tess_dtype dtype, uint8_t code) {
  if (dtype == TESS_F8_E8M0) return tess_f32_from_e8m0(code);
  return tess_f32_from_signed_float8(tess_float8_format_of(dtype), code);
}

TESS_INLINE uint8_t tess_float8_from_f32(tess_dtype dtype, float value) {
  if (dtype == TESS_F8_E8M0) return (uint8_t)tess_e8m0_from_f32(value);
  return (uint8_t)tess_signed_float8_from_f32(tess_float8_format_of(dtype), value);
}

#endif
