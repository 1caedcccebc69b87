/* NumPy's .npy: a signature, a version, a header that is a Python dictionary, and the elements. */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "core/shape.h"
#include "io/formats/byte_order.h"
#include "io/formats/formats.h"
#include "io/formats/reorder.h"
#include "io/formats/unnamed.h"
#include "io/storage/disk.h"

#define SIGNATURE "\x93NUMPY"
enum { SIGNATURE_BYTES = 6, NEWEST_VERSION = 3, MOST_HEADER_BYTES = 1 << 20, ALIGNMENT = 64 };

static const char *const type_codes[TESS_LAST_DTYPE + 1] = {
    [TESS_BOOL] = "b1", [TESS_I8] = "i1",  [TESS_U8] = "u1",  [TESS_I16] = "i2",  [TESS_U16] = "u2",
    [TESS_I32] = "i4",  [TESS_U32] = "u4", [TESS_I64] = "i8", [TESS_U64] = "u8",  [TESS_F16] = "f2",
    [TESS_F32] = "f4",  [TESS_F64] = "f8", [TESS_C64] = "c8", [TESS_C128] = "c16"};

typedef struct npy_reader {
  tess_reorder reorder;
  bool big_endian, column_major;
} npy_reader;

static tess_status malformed(const char *at, const char *expected) {
  return tess_fail(TESS_ERROR_DAMAGED, "its header is malformed: %s is expected at \"%.24s\"",
                   expected, at);
}

static bool take(const char **at, const char *word) {
  *at += strspn(*at, " \t\r\n");
  const bool there = strncmp(*at, word, strlen(word)) == 0;
  if (there) *at += strlen(word);
  return there;
}

typedef struct quoted {
  char text[32];
} quoted;

static tess_status take_quoted(const char **at, quoted *word) {
  const char *end = take(at, "'") || take(at, "\"") ? strchr(*at, (*at)[-1]) : NULL;
  if (!end) return malformed(*at, "a quoted word");
  snprintf(word->text, sizeof word->text, "%.*s", (int)(end - *at), *at);
  *at = end + 1;
  return TESS_OK;
}

static tess_status take_dtype(const char **at, npy_reader *self, tess_entry *entry) {
  if (take(at, "[")) {
    return tess_fail(TESS_ERROR_UNSUPPORTED, "it holds records: save each field as an array");
  }
  quoted word = {""};
  TESS_TRY(take_quoted(at, &word));
  self->big_endian = word.text[0] == '>';
  const char *code = word.text + (strspn(word.text, "<>|=") > 0);
  for (int dtype = TESS_BOOL; dtype < TESS_COUNT(type_codes); dtype++) {
    if (!type_codes[dtype] || strcmp(type_codes[dtype], code) != 0) continue;
    entry->dtype = dtype;
    return TESS_OK;
  }
  return tess_fail(
      TESS_ERROR_UNSUPPORTED,
      "it holds %s'%s', and Tessera reads bools, integers and floats of up to 64 bits, "
      "and complex numbers of up to 128",
      *code == 'O' ? "pickled objects, " : "the dtype ", word.text);
}

static tess_status take_order(const char **at, npy_reader *self, tess_entry *entry) {
  (void)entry;
  self->column_major = take(at, "True");
  return self->column_major || take(at, "False") ? TESS_OK : malformed(*at, "True or False");
}

/* Python 2 wrote an L after each extent. */
static tess_status take_shape(const char **at, npy_reader *self, tess_entry *entry) {
  (void)self;
  tess_shape *shape = &entry->shape;
  if (!take(at, "(")) return malformed(*at, "a shape");
  for (bool parted = true; !take(at, ")"); parted = take(at, ",")) {
    if (!parted || !isdigit((unsigned char)**at)) return malformed(*at, "an extent, or \")\"");
    if (shape->ndim == TESS_MAX_DIMS) {
      return tess_fail(TESS_ERROR_UNSUPPORTED, "it has more than %d axes", TESS_MAX_DIMS);
    }
    char *end;
    errno = 0;
    shape->dims[shape->ndim++] = strtoll(*at, &end, 10);
    if (errno) return tess_fail(TESS_ERROR_DAMAGED, "an extent of its shape overflows");
    *at = end + (*end == 'L');
  }
  if (tess_shape_check(*shape) == TESS_OK) return TESS_OK;
  return tess_fail(TESS_ERROR_DAMAGED, "%s", tess_last_error());
}

static tess_status parse_header(const char *at, npy_reader *self, tess_entry *entry) {
  struct {
    const char *key;
    tess_status (*take_value)(const char **at, npy_reader *self, tess_entry *entry);
    bool seen;
  } fields[] = {{"descr", take_dtype}, {"fortran_order", take_order}, {"shape", take_shape}};
  if (!take(&at, "{")) return malformed(at, "\"{\"");
  for (int count = 0; count < TESS_COUNT(fields); count++) {
    if (count > 0 && !take(&at, ",")) return malformed(at, "a comma and another key");
    const char *start = at;
    quoted key = {""};
    TESS_TRY(take_quoted(&at, &key));
    int i = 0;
    while (i < TESS_COUNT(fields) && (fields[i].seen || strcmp(fields[i].key, key.text) != 0)) i++;
    if (i == TESS_COUNT(fields)) return malformed(start, "each of descr, fortran_order and shape");
    if (!take(&at, ":")) return malformed(at, "a colon");
    TESS_TRY(fields[i].take_value(&at, self, entry));
    fields[i].seen = true;
  }
  take(&at, ",");
  return take(&at, "}") && take(&at, "") && !*at ? TESS_OK : malformed(at, "its end");
}

static bool recognises(const tess_file *file) {
  return memcmp(file->start, SIGNATURE, SIGNATURE_BYTES) == 0;
}

static tess_status read_header(const tess_file *file, npy_reader *self, tess_entry *entry) {
  if (!recognises(file)) {
    return tess_fail(TESS_ERROR_DAMAGED, "it is not an npy file, or its start is damaged");
  }
  uint8_t version[2];
  TESS_TRY(tess_disk_read(file->descriptor, version, sizeof version, SIGNATURE_BYTES));
  if (version[0] < 1 || version[0] > NEWEST_VERSION || version[1] != 0) {
    return tess_fail(TESS_ERROR_UNSUPPORTED,
                     "it is of npy version %d.%d, and Tessera reads 1.0 to %d.0", version[0],
                     version[1], NEWEST_VERSION);
  }
  const int64_t length_start = SIGNATURE_BYTES + sizeof version;
  const int64_t text_start = length_start + (version[0] == 1 ? 2 : 4);
  int64_t length = 0;
  TESS_TRY(tess_disk_read(file->descriptor, &length, text_start - length_start, length_start));
  if (length > MOST_HEADER_BYTES) {
    return tess_fail(TESS_ERROR_UNSUPPORTED,
                     "its header of %" PRId64 " bytes is past the limit of %d", length,
                     MOST_HEADER_BYTES);
  }
  TESS_AUTO_FREE char *text = TESS_NEW(char, length + 1);
  TESS_TRY(tess_disk_read(file->descriptor, text, length, text_start));
  entry->offset = text_start + length;
  return parse_header(text, self, entry);
}

static tess_status fetch(tess_file *file, const tess_entry *entry, tess_flat_range stored,
                         void *values) {
  const npy_reader *self = file->reader;
  const int64_t size = tess_dtype_size(entry->dtype);
  TESS_TRY(tess_disk_read(file->descriptor, values, stored.count * size,
                          entry->offset + stored.start * size));
  if (self->big_endian) tess_swap_bytes(values, stored.count, entry->dtype);
  return TESS_OK;
}

static tess_status open_npy(tess_file *file) {
  npy_reader *self = file->reader = TESS_NEW(npy_reader, 1);
  tess_entry *entry = tess_manifest_add(&file->manifest, TESS_UNNAMED);
  TESS_TRY(read_header(file, self, entry));
  const int64_t present = file->bytes - entry->offset;
  if (present != tess_entry_bytes(entry)) {
    return tess_fail(
        TESS_ERROR_DAMAGED, "%s: %s %s takes %" PRId64 " bytes, and %" PRId64 " follow its header",
        present < tess_entry_bytes(entry) ? "it is truncated"
                                          : "it is too long, as if several arrays were saved to it",
        tess_dtype_name(entry->dtype), tess_shape_text(entry->shape).text, tess_entry_bytes(entry),
        present);
  }
  self->reorder = (tess_reorder){tess_layout_row_major(entry->shape), fetch};
  for (int axis = 0; self->column_major && axis < entry->shape.ndim; axis++) {
    self->reorder.layout.strides[axis] = tess_shape_span(entry->shape, 0, axis);
  }
  return TESS_OK;
}

bool tess_npy_is_big_endian(const tess_file *file) {
  return ((npy_reader *)file->reader)->big_endian;
}

bool tess_npy_is_column_major(const tess_file *file) {
  return ((npy_reader *)file->reader)->column_major;
}

static void close_npy(void *self) {
  tess_reorder_clear(&((npy_reader *)self)->reorder);
  free(self);
}

static tess_status lay_out(const tess_manifest *manifest, tess_file_layout *layout) {
  enum { TEXT_START = SIGNATURE_BYTES + 4 };
  TESS_TRY(tess_unnamed_check(manifest, "npy"));
  const tess_entry *entry = manifest->entries;
  if (!type_codes[entry->dtype]) {
    return tess_fail(TESS_ERROR_UNSUPPORTED,
                     "npy has no %s: cast \"%s\" to f32, or use safetensors",
                     tess_dtype_name(entry->dtype), entry->name);
  }
  const tess_shape_words shape = tess_shape_text(entry->shape);
  TESS_AUTO_FREE char *text =
      tess_format("{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                  tess_dtype_size(entry->dtype) == 1 ? '|' : '<', type_codes[entry->dtype],
                  (int)strlen(shape.text) - 2, shape.text + 1, entry->shape.ndim == 1 ? "," : "");
  const int64_t head_bytes = tess_round_up(TEXT_START + (int64_t)strlen(text) + 1, ALIGNMENT);
  const int length = (int)head_bytes - TEXT_START;
  char *head =
      tess_format(SIGNATURE "%c%c%c%c%-*s\n", 1, 0, length % 256, length / 256, length - 1, text);
  *layout = tess_unnamed_layout(head, head_bytes, tess_entry_bytes(entry));
  return TESS_OK;
}

const tess_file_format tess_npy_format = {.name = "npy",
                                          .ending = ".npy",
                                          .is_unnamed = true,
                                          .recognises = recognises,
                                          .open = open_npy,
                                          .close = close_npy,
                                          .read = tess_reorder_read,
                                          .lay_out = lay_out};
