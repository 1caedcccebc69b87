/* f16 and bf16, held as their bits. Narrowing rounds to nearest even, and keeps a NaN a NaN. */
#ifndef TESS_KERNELS_HALVES_H
#define TESS_KERNELS_HALVES_H

#include "kernels/scalar.h"

TESS_INLINE float tess_f32_from_bf16(uint16_t half) {
  return tess_f32_of_bits((uint32_t)half << 16);
}

TESS_INLINE uint16_t tess_bf16_from_f32(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint16_t half;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
#else
  const uint32_t bits = tess_bits_of_f32(value);
  const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);
  return (uint16_t)((value != value ? bits | 0x400000 : rounded) >> 16);
#endif
}

#ifdef __CUDA_ARCH__

TESS_INLINE float tess_f32_from_f16(uint16_t half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

TESS_INLINE uint16_t tess_f16_from_f32(float value) {
  uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

#else

/* The exponent biases of f32 and f16 differ by this. */
#define TESS_F16_REBIAS (UINT32_C(112) << 23)

TESS_INLINE float tess_f32_from_f16(uint16_t half) {
  const int32_t size = half & 0x7fff;
  uint32_t bits = ((uint32_t)size << 13) + (size >= 0x7c00 ? 2 * TESS_F16_REBIAS : TESS_F16_REBIAS);
  bits |= size > 0x7c00 ? 0x400000 : 0; /* quiet, as the hardware makes it */
  bits = size < 0x400 ? tess_bits_of_f32((float)size / 16777216.0F) : bits;
  return tess_f32_of_bits(bits | (uint32_t)(half & 0x8000) << 16);
}

TESS_INLINE uint16_t tess_f16_from_f32(float value) {
  const uint32_t size = tess_bits_of_f32(value) & 0x7fffffff;
  uint32_t half = (size - TESS_F16_REBIAS + 0xfff + (size >> 13 & 1)) >> 13;
  /* Beside 0.5 a float's last bit is worth f16's least subnormal, so the sum does the rounding. */
  const uint32_t subnormal = tess_bits_of_f32(fabsf(value) + 0.5F) - tess_bits_of_f32(0.5F);
  half = size < 0x38800000 ? subnormal : half;
  half = size >= 0x47800000 ? 0x7c00 : half;
  half = size > 0x7f800000 ? 0x7e00 | (size >> 13 & 0x3ff) : half;
  return (uint16_t)(half | (tess_bits_of_f32(value) >> 16 & 0x8000));
}

#endif
#endif
