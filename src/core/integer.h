/* Arithmetic on extents and counts. */
#ifndef TESS_CORE_INTEGER_H
#define TESS_CORE_INTEGER_H

#include <stdint.h>

static inline int64_t tess_least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tess_most(int64_t a, int64_t b) { return a > b ? a : b; }

static inline int64_t tess_clamp(int64_t value, int64_t least, int64_t most) {
  return tess_least(tess_most(value, least), most);
}

/* For a count of at least 0 and a divisor of at least 1. */
static inline int64_t tess_divide_up(int64_t count, int64_t divisor) {
  return count / divisor + (count % divisor != 0);
}

static inline int64_t tess_round_up(int64_t count, int64_t unit) {
  return tess_divide_up(count, unit) * unit;
}

/* Where part `index` starts when `extent` is split into `parts`, larger parts first. */
static inline int64_t tess_split_start(int64_t extent, int64_t parts, int64_t index) {
  return index * (extent / parts) + tess_least(index, extent % parts);
}

#endif
