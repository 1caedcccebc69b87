/* What each dtype is. */
#ifndef TESS_CORE_DTYPE_H
#define TESS_CORE_DTYPE_H

#include <tessera/core.h>

tess_status tess_dtype_check(tess_dtype dtype);

static inline bool tess_dtype_is_float(tess_dtype dtype) {
  return dtype >= TESS_F16 && dtype <= TESS_F64;
}

/* Whether arithmetic covers it. */
static inline bool tess_dtype_is_number(tess_dtype dtype) {
  return tess_dtype_is_float(dtype) || dtype == TESS_I32 || dtype == TESS_I64;
}

/* The dtype that arithmetic on `dtype` is done in, and its statistics are kept in. */
static inline tess_dtype tess_dtype_widened(tess_dtype dtype) {
  return dtype == TESS_F16 || dtype == TESS_BF16 ? TESS_F32 : dtype;
}

#endif
