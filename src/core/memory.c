/* Memory for bookkeeping. */
#include "core/memory.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "core/status.h"

static void *checked(void *memory, int64_t count, size_t size) {
  if (memory) return memory;
  tess_fatal(TESS_ERROR_MEMORY, "out of host memory for %" PRId64 " records of %zu bytes", count,
             size);
}

/* calloc passes over glibc's cache of small blocks, and a compiler makes a calloc of a memset. */
void *tess_allocate(int64_t count, size_t size) {
  enum { MOST_CACHED_BYTES = 1024 };
  if (count == 1 && size <= MOST_CACHED_BYTES) {
    void *record = checked(malloc(size), count, size);
    explicit_bzero(record, size);
    return record;
  }
  return checked(calloc(count > 0 ? (size_t)count : 1, size), count, size);
}

void *tess_duplicate(const void *items, int64_t count, size_t size) {
  void *copy = tess_allocate(count, size);
  return count > 0 ? memcpy(copy, items, (size_t)count * size) : copy;
}

char *tess_format(const char *format, ...) {
  char *text = NULL;
  va_list arguments;
  va_start(arguments, format);
  const int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  return checked(length < 0 ? NULL : text, 1, strlen(format));
}

void *tess_extend(void *items, int64_t count, size_t size) {
  enum { LEAST = 4 };
  const bool full = count >= LEAST && (count & (count - 1)) == 0;
  if (!items || full) {
    const int64_t capacity = full ? 2 * count : LEAST;
    items = checked(reallocarray(items, (size_t)capacity, size), capacity, size);
  }
  memset((char *)items + (size_t)count * size, 0, size);
  return items;
}
