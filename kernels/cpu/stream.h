/* Stores that go around the cache, which spares reading each line of the target before it is
 * written. They pay only where the target would not have stayed in the cache anyway. */
#ifndef TESS_KERNELS_CPU_STREAM_H
#define TESS_KERNELS_CPU_STREAM_H

#include "core/integer.h"
#include "kernels/cpu/entries.h"

/* The size of a target from which on it is streamed. */
enum { STREAM_BYTES = 16 << 20 };

#ifdef __SSE2__
#include <emmintrin.h>

static inline void stream_bytes(char *target, const char *source, int64_t bytes) {
  int64_t done = tess_least((int64_t)(-(uintptr_t)target % CACHE_LINE), bytes);
  if (done > 0) memcpy(target, source, done);
  for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
#pragma GCC unroll 4
    for (int i = 0; i < CACHE_LINE; i += sizeof(__m128i)) {
      const __m128i part = _mm_loadu_si128((const __m128i *)(source + done + i));
      _mm_stream_si128((__m128i *)(target + done + i), part);
    }
  }
  if (done < bytes) memcpy(target + done, source + done, bytes - done);
}

/* Without this, another rank could see a later flag before the streamed data. */
static inline void stream_finish(void) { _mm_sfence(); }

#else

/* Arm's cores stop allocating by themselves once they see whole lines written. */
static inline void stream_bytes(char *target, const char *source, int64_t bytes) {
  memcpy(target, source, bytes);
}

static inline void stream_finish(void) {}

#endif
#endif
