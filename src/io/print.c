/* Printing an entry of a file. */
#include <string.h>

#include "array/excerpt.h"
#include "core/shape.h"
#include "io/formats/format.h"
#include "io/storage/disk.h"

static void write_escaped(const char *before, const char *text, FILE *stream) {
  const size_t capacity = 4 * strlen(text) + 16;
  TESS_AUTO_FREE char *escaped = TESS_NEW(char, (int64_t)capacity);
  fprintf(stream, "%s%s", before, tess_escape(escaped, capacity, text));
}

static tess_status write_string(tess_file *file, int64_t index, int64_t bytes, FILE *stream) {
  TESS_AUTO_FREE char *text = TESS_NEW(char, bytes + 1);
  TESS_TRY(tess_file_read(file, index, 0, bytes, text));
  write_escaped("\"", text, stream);
  fputs("\"  String", stream);
  return TESS_OK;
}

static tess_status write_array(tess_file *file, int64_t index, FILE *stream) {
  const tess_entry *entry = &file->manifest.entries[index];
  int64_t positions[TESS_MOST_SHOWN];
  const int64_t count = tess_excerpt_positions(entry->shape, positions);
  const int64_t size = tess_dtype_size(entry->dtype);
  TESS_AUTO_FREE char *values = tess_allocate(count, size);
  for (int64_t i = 0; i < count; i++) {
    TESS_TRY(tess_file_read(file, index, positions[i], 1, values + i * size));
  }
  tess_excerpt_write(file->handle.context, entry->dtype, entry->shape, values, stream);
  fprintf(stream, "Array%s %s", tess_shape_text(entry->shape).text, tess_dtype_name(entry->dtype));
  return TESS_OK;
}

tess_status tess_file_print(tess_file *file, int64_t index, FILE *stream) {
  tess_file_entry entry = {.size = sizeof entry};
  TESS_TRY(tess_file_read_entry(file, index, &entry));
  TESS_TRY(tess_entry_check(&file->manifest.entries[index]));
  if (!stream) return tess_fail(TESS_ERROR_ARGUMENT, "there is no stream to print to");
  TESS_TRY(entry.kind == TESS_ENTRY_STRING ? write_string(file, index, entry.bytes, stream)
                                           : write_array(file, index, stream));
  write_escaped(" in ", file->path, stream);
  if (*entry.sharding) write_escaped(", saved from ", entry.sharding, stream);
  if (fputc('\n', stream) != EOF && fflush(stream) == 0) return TESS_OK;
  return tess_fail_errno("cannot print an entry");
}
