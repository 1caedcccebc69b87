/* Big-endian values. */
#ifndef TESS_IO_FORMATS_BYTE_ORDER_H
#define TESS_IO_FORMATS_BYTE_ORDER_H

#include <stdint.h>
#include <string.h>

#include "core/dtype.h"

/* Inlined for each size, so that the loop is one swap a value. */
__attribute__((always_inline)) static inline void tess_swap_each(char *values, int64_t count,
                                                                 size_t size) {
  for (char *at = values; at < values + count * size; at += size) {
    uint64_t value = 0;
    memcpy(&value, at, size);
    value = __builtin_bswap64(value) >> (64 - 8 * size);
    memcpy(at, &value, size);
  }
}

/* The two parts of a complex number keep their places. */
static inline void tess_swap_bytes(void *values, int64_t count, tess_dtype dtype) {
  const int64_t size = tess_dtype_size(tess_dtype_part(dtype));
  if (tess_dtype_is_complex(dtype)) count *= 2;
  if (size == 2) tess_swap_each(values, count, 2);
  if (size == 4) tess_swap_each(values, count, 4);
  if (size == 8) tess_swap_each(values, count, 8);
}

#endif
