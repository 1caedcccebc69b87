/* Casts. Each goes through the kind of tess_value that holds its source exactly, so there is a loop
 * for each dtype into its kind and for each kind into each dtype, and not one for every pair. */
#include "kernels/cpu/convert.h"

#include "core/integer.h"
#include "kernels/casts.h"
#include "kernels/cpu/cursor.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

/* The first elements of a cast between f16 and f32, where there are instructions for it. They give
 * the same bits as halves.h. Returns how many. */
TESS_INLINE int64_t cast_by_hardware(tess_dtype to, void *result, tess_dtype from,
                                     const void *source, int64_t count) {
  int64_t done = 0;
#ifdef __F16C__
  for (; from == TESS_F16 && to == TESS_F32 && done + 8 <= count; done += 8) {
    const __m128i halves = _mm_loadu_si128((const __m128i *)((const uint16_t *)source + done));
    _mm256_storeu_ps((float *)result + done, _mm256_cvtph_ps(halves));
  }
  for (; from == TESS_F32 && to == TESS_F16 && done + 8 <= count; done += 8) {
    const __m256 floats = _mm256_loadu_ps((const float *)source + done);
    _mm_storeu_si128((__m128i *)((uint16_t *)result + done),
                     _mm256_cvtps_ph(floats, _MM_FROUND_TO_NEAREST_INT));
  }
#else
  (void)to, (void)result, (void)from, (void)source, (void)count;
#endif
  return done;
}

TESS_INLINE void cast_pair(tess_dtype to, void *restrict result, tess_dtype from,
                           const void *restrict source, int64_t count) {
  for (int64_t i = cast_by_hardware(to, result, from, source, count); i < count; i++) {
    tess_store_value(to, result, i, tess_load_value(from, source, i));
  }
}

TESS_INLINE tess_dtype kind_of(tess_dtype dtype) {
  if (dtype == TESS_U64 || dtype == TESS_F64) return dtype;
  return dtype >= TESS_F16 ? TESS_F32 : TESS_I64;
}

static void cast_to_kind(void *result, tess_dtype from, const void *source, int64_t count) {
#define CASE(dtype, type) \
  case dtype: cast_pair(kind_of(dtype), result, dtype, source, count); break;
  switch (from) {
    TESS_STORED_DTYPES(CASE)
    default: break;
  }
#undef CASE
}

TESS_INLINE void cast_from(tess_dtype to, void *result, tess_dtype kind, const void *source,
                           int64_t count) {
#define CASE(dtype, type) \
  case dtype: cast_pair(dtype, result, kind, source, count); break;
  switch (to) {
    TESS_STORED_DTYPES(CASE)
    default: break;
  }
#undef CASE
}

static void cast_from_kind(tess_dtype to, void *result, tess_dtype kind, const void *source,
                           int64_t count) {
  switch (kind) {
    case TESS_I64: cast_from(to, result, TESS_I64, source, count); break;
    case TESS_U64: cast_from(to, result, TESS_U64, source, count); break;
    case TESS_F32: cast_from(to, result, TESS_F32, source, count); break;
    default: cast_from(to, result, TESS_F64, source, count);
  }
}

void LEVEL(cast)(tess_dtype to, void *result, tess_dtype from, const void *source, int64_t count) {
  const tess_dtype kind = kind_of(from);
  if (from == to) {
    memcpy(result, source, count * tess_dtype_size(to));
  } else if (to == kind) {
    cast_to_kind(result, from, source, count);
  } else if (from == kind) {
    cast_from_kind(to, result, kind, source, count);
  } else {
    chunk_buffer exact;
    for (int64_t start = 0; start < count; start += CHUNK) {
      const int64_t length = tess_least(CHUNK, count - start);
      cast_to_kind(&exact, from, (const char *)source + start * tess_dtype_size(from), length);
      cast_from_kind(to, (char *)result + start * tess_dtype_size(to), kind, &exact, length);
    }
  }
}

void LEVEL(convert)(tess_queue *queue, const tess_convert *call) {
  (void)queue;
  const int64_t total = tess_shape_count(call->shape);
  const int64_t from_size = tess_dtype_size(call->from);
  const int64_t to_size = tess_dtype_size(call->to);
  chunk_buffer gathered;
  for (int64_t start = 0; start < total; start += CHUNK) {
    const stretch part = {&call->shape, start, tess_least(CHUNK, total - start)};
    const void *source = LEVEL(gather)(&part, &call->source, from_size, &gathered);
    LEVEL(cast)(call->to, (char *)call->result + start * to_size, call->from, source, part.count);
  }
}
