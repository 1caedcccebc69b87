/* The rules of tess_cast. A cast is tess_store_value(to, ..., tess_load_value(from, ...)); where
 * the dtypes are constants, that folds to the few instructions of that one pair. */
#ifndef TESS_KERNELS_CASTS_H
#define TESS_KERNELS_CASTS_H

#include <tessera/core.h>

#include "kernels/halves.h"

/* X(dtype, the C type that stores it) */
#define TESS_STORED_DTYPES(X) \
  X(TESS_BOOL, uint8_t)       \
  X(TESS_I8, int8_t)          \
  X(TESS_U8, uint8_t)         \
  X(TESS_I16, int16_t)        \
  X(TESS_U16, uint16_t)       \
  X(TESS_I32, int32_t)        \
  X(TESS_U32, uint32_t)       \
  X(TESS_I64, int64_t)        \
  X(TESS_U64, uint64_t)       \
  X(TESS_F16, uint16_t)       \
  X(TESS_BF16, uint16_t)      \
  X(TESS_F32, float)          \
  X(TESS_F64, double)

/* Any element, exactly. `kind` is TESS_I64 or TESS_U64 (both in `integer`), TESS_F32 or TESS_F64.
 */
typedef struct tess_value {
  tess_dtype kind;
  int64_t integer;
  float f32;
  double f64;
} tess_value;

TESS_INLINE tess_value tess_value_of_i64(int64_t x) {
  const tess_value value = {TESS_I64, x, 0, 0};
  return value;
}

TESS_INLINE tess_value tess_value_of_u64(uint64_t x) {
  const tess_value value = {TESS_U64, (int64_t)x, 0, 0};
  return value;
}

TESS_INLINE tess_value tess_value_of_f32(float x) {
  const tess_value value = {TESS_F32, 0, x, 0};
  return value;
}

TESS_INLINE tess_value tess_value_of_f64(double x) {
  const tess_value value = {TESS_F64, 0, 0, x};
  return value;
}

TESS_INLINE tess_value tess_load_value(tess_dtype dtype, const void *data, int64_t i) {
  switch (dtype) {
    case TESS_BOOL: return tess_value_of_i64(((const uint8_t *)data)[i] != 0);
    case TESS_I8: return tess_value_of_i64(((const int8_t *)data)[i]);
    case TESS_U8: return tess_value_of_i64(((const uint8_t *)data)[i]);
    case TESS_I16: return tess_value_of_i64(((const int16_t *)data)[i]);
    case TESS_U16: return tess_value_of_i64(((const uint16_t *)data)[i]);
    case TESS_I32: return tess_value_of_i64(((const int32_t *)data)[i]);
    case TESS_U32: return tess_value_of_i64(((const uint32_t *)data)[i]);
    case TESS_I64: return tess_value_of_i64(((const int64_t *)data)[i]);
    case TESS_U64: return tess_value_of_u64(((const uint64_t *)data)[i]);
    case TESS_F16: return tess_value_of_f32(tess_f32_from_f16(((const uint16_t *)data)[i]));
    case TESS_BF16: return tess_value_of_f32(tess_f32_from_bf16(((const uint16_t *)data)[i]));
    case TESS_F32: return tess_value_of_f32(((const float *)data)[i]);
    default: return tess_value_of_f64(((const double *)data)[i]);
  }
}

TESS_INLINE bool tess_value_is_float(tess_value value) {
  return value.kind == TESS_F32 || value.kind == TESS_F64;
}

TESS_INLINE double tess_value_to_f64(tess_value value) {
  if (value.kind == TESS_I64) return (double)value.integer;
  if (value.kind == TESS_U64) return (double)(uint64_t)value.integer;
  return value.kind == TESS_F32 ? value.f32 : value.f64;
}

TESS_INLINE float tess_value_to_f32(tess_value value) {
  if (value.kind == TESS_I64) return (float)value.integer;
  if (value.kind == TESS_U64) return (float)(uint64_t)value.integer;
  return value.kind == TESS_F32 ? value.f32 : (float)value.f64;
}

/* Cut short, with the last bit set if anything was lost. Rounding that to 16 bits gives what
 * rounding the value itself would; going by the nearest f32 would round twice. */
TESS_INLINE float tess_value_to_odd_f32(tess_value value) {
  if (value.kind == TESS_F32) return value.f32;
  double wide = value.f64;
  if (value.kind != TESS_F64) {
    const bool negative = value.kind == TESS_I64 && value.integer < 0;
    uint64_t size = negative ? 0 - (uint64_t)value.integer : (uint64_t)value.integer;
    if (size >> 53) size = (size | ((size & 0x7ff) + 0x7ff)) >> 11 << 11;
    wide = negative ? -(double)size : (double)size;
  }
  const float nearest = (float)wide;
  const uint32_t above = fabs((double)nearest) > fabs(wide);
  const uint32_t below = fabs((double)nearest) < fabs(wide);
  return tess_f32_of_bits((tess_bits_of_f32(nearest) - above) | above | below);
}

/* A float is truncated and held within [least, most]; an integer is left for the caller to wrap. */
TESS_INLINE int64_t tess_value_to_integer(tess_value value, int64_t least, int64_t most) {
  if (!tess_value_is_float(value)) return value.integer;
  const double x = tess_value_to_f64(value);
  return x != x ? 0 : x <= (double)least ? least : x >= (double)most ? most : (int64_t)x;
}

TESS_INLINE uint64_t tess_value_to_u64(tess_value value) {
  if (!tess_value_is_float(value)) return (uint64_t)value.integer;
  const double x = tess_value_to_f64(value);
  return x >= (double)UINT64_MAX ? UINT64_MAX : x > 0 ? (uint64_t)x : 0;
}

TESS_INLINE bool tess_value_to_bool(tess_value value) {
  if (!tess_value_is_float(value)) return value.integer != 0;
  return value.kind == TESS_F32 ? value.f32 != 0 : value.f64 != 0;
}

TESS_INLINE void tess_store_value(tess_dtype dtype, void *data, int64_t i, tess_value value) {
#define TESS_STORE(type, element)      \
  ((type *)data)[i] = (type)(element); \
  break
  switch (dtype) {
    case TESS_BOOL: TESS_STORE(uint8_t, tess_value_to_bool(value));
    case TESS_I8: TESS_STORE(int8_t, tess_value_to_integer(value, INT8_MIN, INT8_MAX));
    case TESS_U8: TESS_STORE(uint8_t, tess_value_to_integer(value, 0, UINT8_MAX));
    case TESS_I16: TESS_STORE(int16_t, tess_value_to_integer(value, INT16_MIN, INT16_MAX));
    case TESS_U16: TESS_STORE(uint16_t, tess_value_to_integer(value, 0, UINT16_MAX));
    case TESS_I32: TESS_STORE(int32_t, tess_value_to_integer(value, INT32_MIN, INT32_MAX));
    case TESS_U32: TESS_STORE(uint32_t, tess_value_to_integer(value, 0, UINT32_MAX));
    case TESS_I64: TESS_STORE(int64_t, tess_value_to_integer(value, INT64_MIN, INT64_MAX));
    case TESS_U64: TESS_STORE(uint64_t, tess_value_to_u64(value));
    case TESS_F16: TESS_STORE(uint16_t, tess_f16_from_f32(tess_value_to_odd_f32(value)));
    case TESS_BF16: TESS_STORE(uint16_t, tess_bf16_from_f32(tess_value_to_odd_f32(value)));
    case TESS_F32: TESS_STORE(float, tess_value_to_f32(value));
    default: TESS_STORE(double, tess_value_to_f64(value));
  }
#undef TESS_STORE
}

#endif
