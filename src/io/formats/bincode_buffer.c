/* An array to and from bincode in memory, by the format that serves files. */
#include <string.h>
#include <tessera/bincode.h>

#include "array/array.h"
#include "array/check.h"
#include "io/formats/file.h"
#include "io/formats/formats.h"
#include "io/formats/unnamed.h"

/* What does not fit is only counted. */
typedef struct sink {
  char *bytes;
  size_t capacity, size;
} sink;

static void append(sink *out, const char *data, int64_t bytes) {
  if (out->bytes && out->size + bytes <= out->capacity) memcpy(out->bytes + out->size, data, bytes);
  out->size += bytes;
}

static tess_status encode_array(tess_array *array, sink *out) {
  tess_entry entry = {.name = TESS_UNNAMED, .dtype = array->dtype, .shape = array->shape};
  __attribute__((cleanup(tess_file_layout_clear))) tess_file_layout layout = {0};
  TESS_TRY(tess_bincode_format.lay_out(&(tess_manifest){&entry, 1}, &layout));
  append(out, layout.head, layout.head_bytes);
  TESS_AUTO_FREE char *values = TESS_NEW(char, tess_entry_bytes(&entry));
  TESS_TRY(tess_to_host(array, values, tess_entry_bytes(&entry)));
  TESS_AUTO_FREE char *encoded = tess_allocate(2, TESS_CHUNK_BYTES);
  for (int64_t chunk = 0; chunk < tess_entry_chunks(&entry); chunk++) {
    const int64_t count = tess_run_range(&entry, (tess_run){chunk, 1}).count;
    append(
        out, encoded,
        tess_bincode_format.encode(entry.dtype, values + chunk * TESS_CHUNK_BYTES, count, encoded));
  }
  return TESS_OK;
}

static tess_status check_room(const sink *out, size_t *size) {
  if (!size) return tess_fail(TESS_ERROR_ARGUMENT, "there is nowhere to put the encoding's size");
  *size = out->size;
  if (!out->bytes || out->size <= out->capacity) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "the encoding takes %zu bytes, and the buffer has %zu",
                   out->size, out->capacity);
}

tess_status tess_to_bincode(tess_array *array, void *bytes, size_t capacity, size_t *size) {
  if (!array) return tess_passed_null();
  tess_context *ctx = tess_context_of(array);
  TESS_ENTER(ctx);
  TESS_TRY(TESS_CHECK_CALL(ctx, .operands = &array, .count = 1));
  TESS_TRY(tess_array_ready(array));
  sink out = {bytes, capacity};
  TESS_TRY(encode_array(array, &out));
  return tess_comm_agree(ctx->comm, check_room(&out, size));
}

tess_array *tess_from_bincode(tess_context *ctx, tess_dtype dtype, int ndim, const void *bytes,
                              size_t size, const tess_sharding *sharding) {
  TESS_TRY_HANDLE(tess_context_check(ctx));
  if (!sharding) {
    tess_passed_null();
    return NULL;
  }
  TESS_ENTER_HANDLE(ctx);
  TESS_TRY_HANDLE(tess_scope_run_on_all(ctx));
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, .sharding = sharding));
  const tess_file_options *options =
      TESS_OPTIONS(tess_file_options, .format = "bincode", .dtype = dtype, .ndim = ndim);
  tess_file *file = tess_file_open_memory(ctx, bytes, size, options);
  return TESS_YIELD(tess_file_load(file, TESS_UNNAMED, sharding));
}
