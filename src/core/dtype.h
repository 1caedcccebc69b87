/* What each dtype is. */
#ifndef TESS_CORE_DTYPE_H
#define TESS_CORE_DTYPE_H

#include <tessera/core.h>

#define TESS_LAST_DTYPE TESS_C128

tess_status tess_dtype_check(tess_dtype dtype);

/* Whether it is a float that arithmetic covers, which the 8-bit floats are not. */
static inline bool tess_dtype_is_float(tess_dtype dtype) {
  return dtype >= TESS_F16 && dtype <= TESS_F64;
}

/* Whether arithmetic covers it. */
static inline bool tess_dtype_is_number(tess_dtype dtype) {
  return tess_dtype_is_float(dtype) || dtype == TESS_I32 || dtype == TESS_I64;
}

static inline bool tess_dtype_is_float8(tess_dtype dtype) {
  return dtype >= TESS_F8_E4M3 && dtype <= TESS_F8_E8M0;
}

static inline bool tess_dtype_is_complex(tess_dtype dtype) {
  return dtype == TESS_C64 || dtype == TESS_C128;
}

/* Whether it is only moved and cast, and never added or compared. */
static inline bool tess_dtype_is_storage(tess_dtype dtype) {
  return tess_dtype_is_float8(dtype) || tess_dtype_is_complex(dtype);
}

/* The dtype of a complex number's two parts. Any other dtype is its own part. Data is aligned to
 * its part's size, and a byte order applies to each part. */
static inline tess_dtype tess_dtype_part(tess_dtype dtype) {
  return dtype == TESS_C64 ? TESS_F32 : dtype == TESS_C128 ? TESS_F64 : dtype;
}

/* The dtype that arithmetic on `dtype` is done in, and its statistics are kept in. */
static inline tess_dtype tess_dtype_widened(tess_dtype dtype) {
  return dtype == TESS_F16 || dtype == TESS_BF16 ? TESS_F32 : dtype;
}

#endif
