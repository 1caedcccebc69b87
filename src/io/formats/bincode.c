/* A tensor of kornia-tensor under bincode 2's standard configuration: its extents, its strides, a
 * count, and that many elements. Nothing says what the dtype is, or how many axes there are. */
#include <string.h>

#include "core/dtype.h"
#include "core/shape.h"
#include "io/formats/formats.h"
#include "io/formats/reorder.h"
#include "io/formats/unnamed.h"
#include "io/formats/varint.h"
#include "io/storage/disk.h"

enum {
  MOST_HEADER_BYTES = (2 * TESS_MAX_DIMS + 1) * TESS_VARINT_MOST_BYTES,
  WINDOW_BYTES = 1 << 16,
  LEAST_SPACING = 256,
  MOST_MARKS = 1 << 20
};

/* Elements of varying width can be found only by passing all before them. The first rank does that
 * once, and marks where every so many begin. */
typedef struct bincode_reader {
  tess_reorder reorder;
  int64_t stored_count;
  int64_t spacing;
  int64_t *marks; /* the last is the end of the file */
  uint8_t *window;
} bincode_reader;

/* Passes through the file's bytes up to `stop`. Those from `at` to `end` are in memory. */
typedef struct bincode_cursor {
  const tess_file *file;
  const uint8_t *at, *end;
  int64_t loaded; /* the file's offset of `end` */
  int64_t stop;
} bincode_cursor;

static bool is_varying(tess_dtype dtype) {
  return !tess_dtype_is_float(dtype) && tess_dtype_size(dtype) > 1;
}

static bool is_zigzagged(tess_dtype dtype) {
  return dtype == TESS_I16 || dtype == TESS_I32 || dtype == TESS_I64;
}

static tess_status check_dtype(tess_dtype dtype) {
  TESS_TRY(tess_dtype_check(dtype));
  if (tess_dtype_widened(dtype) == dtype && !tess_dtype_is_storage(dtype)) return TESS_OK;
  return tess_fail(TESS_ERROR_UNSUPPORTED, "bincode has no %s: %s", tess_dtype_name(dtype),
                   tess_dtype_is_complex(dtype) ? "use npy" : "cast to f32, or use safetensors");
}

static tess_status load(const tess_file *file, void *data, int64_t bytes, int64_t offset) {
  if (!file->memory) return tess_disk_read(file->descriptor, data, bytes, offset);
  memcpy(data, file->memory + offset, bytes);
  return TESS_OK;
}

static int64_t offset_of(const bincode_cursor *in) { return in->loaded - (in->end - in->at); }

static tess_status refill(bincode_cursor *in) {
  uint8_t *window = ((bincode_reader *)in->file->reader)->window;
  const int64_t offset = offset_of(in);
  const int64_t bytes = tess_least(WINDOW_BYTES, in->stop - offset);
  *in = (bincode_cursor){in->file, window, window + bytes, offset + bytes, in->stop};
  return load(in->file, window, bytes, offset);
}

static inline tess_status take(bincode_cursor *in, int64_t size, uint64_t *value) {
  if (in->end - in->at < TESS_VARINT_MOST_BYTES && in->loaded < in->stop) TESS_TRY(refill(in));
  const int width = in->at < in->end ? tess_varint_width(*in->at) : 0;
  if (width > size) {
    return tess_fail(TESS_ERROR_DAMAGED,
                     "byte %" PRId64 ", 0x%02x, cannot begin an integer of %d bits", offset_of(in),
                     *in->at, 8 * (int)size);
  }
  if (in->end - in->at <= width) return tess_fail(TESS_ERROR_DAMAGED, "it is truncated");
  *value = tess_varint_get(in->at, width);
  in->at += 1 + width;
  return TESS_OK;
}

static tess_status pass(bincode_cursor *in, int64_t size, int64_t count) {
  uint64_t value;
  for (int64_t i = 0; i < count; i++) TESS_TRY(take(in, size, &value));
  return TESS_OK;
}

static tess_status take_counts(bincode_cursor *in, int64_t count, int64_t *counts) {
  for (int64_t i = 0; i < count; i++) {
    uint64_t value = 0;
    TESS_TRY(take(in, sizeof value, &value));
    counts[i] = value > INT64_MAX ? INT64_MAX : (int64_t)value;
  }
  return TESS_OK;
}

/* The stride of an axis that is never stepped along may be anything, and becomes 0. */
static tess_status check_layout(tess_layout *layout, int64_t stored_count) {
  if (tess_shape_check(layout->shape) != TESS_OK) {
    return tess_fail(TESS_ERROR_DAMAGED, "%s", tess_last_error());
  }
  const int64_t count = tess_shape_count(layout->shape);
  const tess_shape given = tess_shape_of(layout->shape.ndim, layout->strides);
  bool fits = count <= stored_count;
  int64_t room = stored_count - 1;
  for (int axis = 0; axis < layout->shape.ndim && fits; axis++) {
    const int64_t steps = count > 0 ? layout->shape.dims[axis] - 1 : 0;
    if (steps == 0) layout->strides[axis] = 0;
    fits = steps == 0 || layout->strides[axis] <= room / steps;
    if (fits) room -= steps * layout->strides[axis];
  }
  if (fits) return TESS_OK;
  return tess_fail(TESS_ERROR_DAMAGED,
                   "the shape %s with strides %s overruns its %" PRId64 " elements",
                   tess_shape_text(layout->shape).text, tess_shape_text(given).text, stored_count);
}

static tess_status check_end(const tess_file *file, int64_t end) {
  if (end == file->bytes) return TESS_OK;
  return tess_fail(TESS_ERROR_DAMAGED, "its elements end at byte %" PRId64 " of %" PRId64, end,
                   file->bytes);
}

static tess_status mark_elements(const tess_file *file, const tess_entry *entry, int64_t blocks) {
  const bincode_reader *self = file->reader;
  bincode_cursor in = {file, self->window, self->window, entry->offset, file->bytes};
  for (int64_t block = 0; block < blocks; block++) {
    self->marks[block] = offset_of(&in);
    TESS_TRY(pass(&in, tess_dtype_size(entry->dtype),
                  tess_least(self->spacing, self->stored_count - block * self->spacing)));
  }
  self->marks[blocks] = offset_of(&in);
  return check_end(file, offset_of(&in));
}

/* Every rank starts from the same bytes, and so reaches the exchanges here alike. */
static tess_status find_elements(tess_file *file, tess_entry *entry) {
  bincode_reader *self = file->reader;
  tess_layout *layout = &self->reorder.layout;
  const uint8_t *start = (const uint8_t *)file->start;
  const int64_t known = tess_least(file->bytes, MOST_HEADER_BYTES);
  bincode_cursor in = {file, start, start + known, known, known};
  layout->shape.ndim = (int)file->options.ndim;
  TESS_TRY(take_counts(&in, layout->shape.ndim, layout->shape.dims));
  TESS_TRY(take_counts(&in, layout->shape.ndim, layout->strides));
  TESS_TRY(take_counts(&in, 1, &self->stored_count));
  TESS_TRY(check_layout(layout, self->stored_count));
  entry->shape = layout->shape;
  entry->offset = offset_of(&in);

  const int64_t least_size = is_varying(entry->dtype) ? 1 : tess_dtype_size(entry->dtype);
  if (self->stored_count > (file->bytes - entry->offset) / least_size) {
    return tess_fail(TESS_ERROR_DAMAGED,
                     "it is truncated: %" PRId64 " bytes cannot hold %" PRId64 " elements",
                     file->bytes - entry->offset, self->stored_count);
  }
  if (!is_varying(entry->dtype)) {
    return check_end(file, entry->offset + self->stored_count * least_size);
  }
  self->spacing = tess_most(LEAST_SPACING, tess_divide_up(self->stored_count, MOST_MARKS));
  const int64_t blocks = tess_divide_up(self->stored_count, self->spacing);
  self->marks = TESS_NEW(int64_t, blocks + 1);
  self->window = TESS_NEW(uint8_t, WINDOW_BYTES);
  TESS_TRY(tess_comm_agree(file->comm,
                           file->comm->rank == 0 ? mark_elements(file, entry, blocks) : TESS_OK));
  tess_comm_broadcast(file->comm, self->marks, (blocks + 1) * (int64_t)sizeof(int64_t), 0);
  return TESS_OK;
}

static tess_status fetch_varying(const tess_file *file, tess_dtype dtype, tess_flat_range stored,
                                 char *values) {
  const bincode_reader *self = file->reader;
  const int64_t size = tess_dtype_size(dtype);
  bincode_cursor in = {file, self->window, self->window, self->marks[stored.start / self->spacing],
                       self->marks[tess_divide_up(stored.start + stored.count, self->spacing)]};
  TESS_TRY(pass(&in, size, stored.start % self->spacing));
  for (int64_t i = 0; i < stored.count; i++) {
    uint64_t value = 0;
    TESS_TRY(take(&in, size, &value));
    if (is_zigzagged(dtype)) value = tess_unzigzag(value);
    memcpy(values + i * size, &value, size);
  }
  return TESS_OK;
}

static tess_status fetch(tess_file *file, const tess_entry *entry, tess_flat_range stored,
                         void *values) {
  if (is_varying(entry->dtype)) return fetch_varying(file, entry->dtype, stored, values);
  const int64_t size = tess_dtype_size(entry->dtype);
  const int64_t offset = entry->offset + stored.start * size;
  TESS_TRY(load(file, values, stored.count * size, offset));
  const uint8_t *bytes = values;
  for (int64_t i = 0; entry->dtype == TESS_BOOL && i < stored.count; i++) {
    if (bytes[i] <= 1) continue;
    return tess_fail(TESS_ERROR_DAMAGED, "byte %" PRId64 ", 0x%02x, is not a bool", offset + i,
                     bytes[i]);
  }
  return TESS_OK;
}

static tess_status open_bincode(tess_file *file) {
  const tess_file_options *options = &file->options;
  if (options->dtype == TESS_NO_DTYPE) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "bincode records neither its dtype nor its number of axes: give `dtype` and "
                     "`ndim` in the options that open it");
  }
  TESS_TRY(check_dtype(options->dtype));
  if (options->ndim < 0 || options->ndim > TESS_MAX_DIMS) {
    return tess_fail(TESS_ERROR_ARGUMENT, "an array has 0 to %d axes, not %" PRId64, TESS_MAX_DIMS,
                     options->ndim);
  }
  bincode_reader *self = file->reader = TESS_NEW(bincode_reader, 1);
  self->reorder.fetch = fetch;
  tess_entry *entry = tess_manifest_add(&file->manifest, TESS_UNNAMED);
  entry->dtype = options->dtype;
  if (find_elements(file, entry) == TESS_OK) return TESS_OK;
  return tess_fail_within("as bincode of dtype %s and ndim %" PRId64,
                          tess_dtype_name(options->dtype), options->ndim);
}

static void close_bincode(void *argument) {
  bincode_reader *self = argument;
  tess_reorder_clear(&self->reorder);
  free(self->marks);
  free(self->window);
  free(self);
}

static tess_status lay_out(const tess_manifest *manifest, tess_file_layout *layout) {
  TESS_TRY(tess_unnamed_check(manifest, "bincode"));
  TESS_TRY(check_dtype(manifest->entries->dtype));
  const tess_shape shape = manifest->entries->shape;
  char *head = TESS_NEW(char, MOST_HEADER_BYTES);
  char *at = head;
  for (int axis = 0; axis < shape.ndim; axis++) at = tess_varint_put(at, shape.dims[axis]);
  for (int axis = 0; axis < shape.ndim; axis++) {
    at = tess_varint_put(at, tess_shape_span(shape, axis + 1, shape.ndim));
  }
  at = tess_varint_put(at, tess_shape_count(shape));
  *layout = tess_unnamed_layout(head, at - head, 0);
  return TESS_OK;
}

static int64_t encode(tess_dtype dtype, const void *values, int64_t count, char *encoded) {
  const int64_t size = tess_dtype_size(dtype);
  if (!is_varying(dtype)) {
    memcpy(encoded, values, count * size);
    return count * size;
  }
  char *at = encoded;
  for (int64_t i = 0; i < count; i++) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)values + i * size, size);
    at = tess_varint_put(at, is_zigzagged(dtype) ? tess_zigzag(bits, size) : bits);
  }
  return at - encoded;
}

/* It has no signature, and may begin as any other format does. */
static bool recognises(const tess_file *file) {
  return tess_format_is_ending(&tess_bincode_format, file->path);
}

const tess_file_format tess_bincode_format = {.name = "bincode",
                                              .ending = ".bincode",
                                              .is_unnamed = true,
                                              .needs_description = true,
                                              .recognises = recognises,
                                              .open = open_bincode,
                                              .close = close_bincode,
                                              .read = tess_reorder_read,
                                              .lay_out = lay_out,
                                              .encode = encode};
