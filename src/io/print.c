/* Printing an entry of a file. */
#include <inttypes.h>
#include <string.h>

#include "array/excerpt.h"
#include "core/shape.h"
#include "device/staging.h"
#include "io/formats/file.h"
#include "io/formats/selection.h"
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

/* The first few, as Python shows bytes. */
static tess_status write_bytes(tess_file *file, int64_t index, int64_t length, FILE *stream) {
  unsigned char start[64];
  const int64_t shown = tess_least(length, sizeof start);
  TESS_TRY(tess_file_read(file, index, 0, shown, start));
  fputs("b\"", stream);
  for (int64_t i = 0; i < shown; i++) {
    const bool plain = start[i] >= ' ' && start[i] <= '~' && !strchr("\"\\", start[i]);
    fprintf(stream, plain ? "%c" : "\\x%02x", start[i]);
  }
  fprintf(stream, "\"%s  Bytes[%" PRId64 "]", shown < length ? "..." : "", length);
  return TESS_OK;
}

static tess_status write_array(tess_file *file, int64_t index, FILE *stream) {
  const tess_entry *entry = &file->manifest.entries[index];
  const tess_layout view = tess_excerpt_view(entry->shape);
  TESS_AUTO_FREE char *values = tess_allocate(TESS_MOST_SHOWN, tess_dtype_size(entry->dtype));
  tess_selection shown = {.shape = view.shape,
                          .target = tess_strided_row_major(values, view.shape),
                          .dtype = entry->dtype};
  memcpy(shown.entry_strides, view.strides, sizeof view.strides);
  TESS_TRY(tess_selection_read(file, entry, shown));
  tess_excerpt_write(file->kernels, entry->dtype, entry->shape, values, stream);
  fprintf(stream, "Array%s %s", tess_shape_text(entry->shape).text, tess_dtype_name(entry->dtype));
  return TESS_OK;
}

tess_status tess_file_print(tess_file *file, int64_t index, FILE *stream) {
  TESS_CATCH(tess_file_context(file), catch_point.status);
  tess_file_entry entry = {.size = sizeof entry};
  TESS_TRY(tess_file_read_entry(file, index, &entry));
  TESS_TRY(tess_entry_check(&file->manifest.entries[index]));
  if (!stream) return tess_fail(TESS_ERROR_ARGUMENT, "there is no stream to print to");
  TESS_TRY(entry.kind == TESS_ENTRY_STRING ? write_string(file, index, entry.bytes, stream)
           : entry.is_bytes                ? write_bytes(file, index, entry.bytes, stream)
                                           : write_array(file, index, stream));
  write_escaped(" in ", file->path, stream);
  if (*entry.sharding) write_escaped(", saved from ", entry.sharding, stream);
  if (fputc('\n', stream) != EOF && fflush(stream) == 0) return TESS_OK;
  return tess_fail_errno("cannot print an entry");
}
