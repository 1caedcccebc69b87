/* What lets the element-by-element headers be both C11 and CUDA C++, and the bits of floats. */
#ifndef TESS_KERNELS_SCALAR_H
#define TESS_KERNELS_SCALAR_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define TESS_INLINE static __host__ __device__ __forceinline__
#else
#define TESS_INLINE static inline __attribute__((always_inline, unused))
#endif

/* Before a loop of up to 16 steps, whose counter should become constants. */
#ifdef __CUDA_ARCH__
#define TESS_UNROLLED _Pragma("unroll")
#elif defined(__CUDACC__)
#define TESS_UNROLLED
#else
#define TESS_UNROLLED _Pragma("GCC unroll 16")
#endif

#define TESS_PASTE(a, b) a##b
#define TESS_JOIN(a, b) TESS_PASTE(a, b)

TESS_INLINE uint32_t tess_bits_of_f32(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

TESS_INLINE float tess_f32_of_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* a * b + c, fused exactly where the instruction set can, and never at the compiler's whim. */
#if defined(__CUDA_ARCH__) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)
TESS_INLINE float tess_mul_add_f32(float a, float b, float c) { return fmaf(a, b, c); }
TESS_INLINE double tess_mul_add_f64(double a, double b, double c) { return fma(a, b, c); }
#else
TESS_INLINE float tess_mul_add_f32(float a, float b, float c) { return a * b + c; }
TESS_INLINE double tess_mul_add_f64(double a, double b, double c) { return a * b + c; }
#endif

#endif
