/* The clock for deadlines and timings. */
#ifndef TESS_CORE_CLOCK_H
#define TESS_CORE_CLOCK_H

#include <time.h>

static inline double tess_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif
