/* Stores that go around the cache, which spares reading each line of the target before it is
 * written. They pay only where the target would not have stayed in the cache anyway. */
#ifndef TESS_KERNELS_CPU_STREAM_H
#define TESS_KERNELS_CPU_STREAM_H

#include "core/integer.h"
#include "kernels/cpu/entries.h"

/* The size of a target from which on it is streamed. */
enum { STREAM_BYTES = 8 << 20 };

#if defined(__AVX__)
#include <immintrin.h>
#define STREAM_PART(to, from) \
  _mm256_stream_si256((__m256i *)(to), _mm256_loadu_si256((const __m256i *)(from)))
enum { STREAM_PART_BYTES = 32 };
#elif defined(__SSE2__)
#include <emmintrin.h>
#define STREAM_PART(to, from) \
  _mm_stream_si128((__m128i *)(to), _mm_loadu_si128((const __m128i *)(from)))
enum { STREAM_PART_BYTES = 16 };
#else
#define STREAM_PART(to, from) memcpy(to, from, STREAM_PART_BYTES)
enum { STREAM_PART_BYTES = CACHE_LINE };
#endif

static inline int64_t bytes_to_next_line(const void *address) {
  return (int64_t)(-(uintptr_t)address % CACHE_LINE);
}

/* The target is the start of a line. */
TESS_INLINE void stream_line(void *target, const void *source) {
  TESS_UNROLLED
  for (int i = 0; i < CACHE_LINE; i += STREAM_PART_BYTES)
    STREAM_PART((char *)target + i, (const char *)source + i);
}

static inline void stream_bytes(char *target, const char *source, int64_t bytes) {
  int64_t done = tess_least(bytes_to_next_line(target), bytes);
  if (done > 0) memcpy(target, source, done);
  for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) stream_line(target + done, source + done);
  if (done < bytes) memcpy(target + done, source + done, bytes - done);
}

/* Without this, another rank could see a later flag before the streamed data. */
static inline void stream_finish(void) {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

#endif
