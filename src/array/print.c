/* Printing an array. Only the values that are shown travel, to the first rank. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "array/array.h"
#include "core/dtype.h"
#include "core/integer.h"
#include "core/shape.h"

enum { LONGEST_RUN = 7, AT_EACH_END = 3, MOST_ROWS = 6 };

/* A matrix, or one flat run. */
typedef struct excerpt {
  int64_t rows, length;
  int64_t shown_rows, shown_length;
} excerpt;

static excerpt excerpt_of(tess_shape shape) {
  const int64_t rows = shape.ndim == 2 ? shape.dims[0] : 1;
  const int64_t length = shape.ndim == 2 ? shape.dims[1] : tess_shape_count(shape);
  return (excerpt){rows, length, tess_least(rows, MOST_ROWS),
                   length > LONGEST_RUN ? 2 * (int64_t)AT_EACH_END : length};
}

static tess_buffer *fetch(tess_array *array, const excerpt *shown) {
  tess_context *ctx = tess_context_of(array);
  const int64_t count = shown->shown_rows * shown->shown_length;
  tess_placed_box boxes[MOST_ROWS * LONGEST_RUN];
  for (int64_t i = 0; i < count; i++) {
    const int64_t column = i % shown->shown_length;
    const int64_t skipped = column < AT_EACH_END ? 0 : shown->length - shown->shown_length;
    const int64_t flat = i / shown->shown_length * shown->length + column + skipped;
    tess_box element[TESS_MAX_STRETCH_BOXES];
    tess_box_stretch(array->shape, flat, flat + 1, element);
    boxes[i] = (tess_placed_box){.box = element[0], .rank = 0, .offset = i};
  }
  TESS_AUTO(tess_tile_map)
  map = tess_tile_map_from_boxes(array->shape, boxes, count, ctx->rank_count);
  tess_buffer *values =
      tess_buffer_create(ctx->device, TESS_SPACE_PINNED, count * tess_dtype_size(array->dtype));
  tess_array_move_to_map(array, map, values, (tess_strided){.data = values->data});
  tess_device_finish(ctx->device);
  return values;
}

static void write_value(const tess_array *array, const char *element, FILE *stream) {
  const tess_context *ctx = tess_context_of(array);
  if (tess_dtype_is_float(array->dtype)) {
    double real = 0;
    tess_convert_element(ctx, TESS_F64, &real, array->dtype, element);
    fprintf(stream, "%.4f", isnan(real) ? fabs(real) : real);
    return;
  }
  int64_t integer = 0;
  tess_convert_element(ctx, TESS_I64, &integer, array->dtype, element);
  if (array->dtype == TESS_BOOL) {
    fputs(integer ? "true" : "false", stream);
  } else if (array->dtype == TESS_U64) {
    fprintf(stream, "%" PRIu64, (uint64_t)integer);
  } else {
    fprintf(stream, "%" PRId64, integer);
  }
}

static void write_run(const tess_array *array, const excerpt *shown, const tess_buffer *values,
                      int64_t row, FILE *stream) {
  fputc('[', stream);
  for (int64_t i = 0; i < shown->shown_length; i++) {
    const bool after_gap = i == AT_EACH_END && shown->length > shown->shown_length;
    if (i > 0) fputs(after_gap ? ", ..., " : ", ", stream);
    const int64_t at = (row * shown->shown_length + i) * tess_dtype_size(array->dtype);
    write_value(array, values->data + at, stream);
  }
  fputc(']', stream);
}

static void write_values(const tess_array *array, const excerpt *shown, const tess_buffer *values,
                         FILE *stream) {
  if (array->shape.ndim != 2) {
    write_run(array, shown, values, 0, stream);
    return;
  }
  fputs("[\n", stream);
  for (int64_t row = 0; row < shown->shown_rows; row++) {
    fputs("  ", stream);
    write_run(array, shown, values, row, stream);
    fputc('\n', stream);
  }
  if (shown->rows > shown->shown_rows) {
    fprintf(stream, "  ... %" PRId64 " more rows\n", shown->rows - shown->shown_rows);
  }
  fputc(']', stream);
}

static tess_status write_summary(const tess_array *array, FILE *stream) {
  TESS_AUTO_FREE char *sharding = tess_sharding_describe(array->sharding);
  if (fprintf(stream, "Array%s %s on %s, %s%s\n", tess_shape_text(array->shape).text,
              tess_dtype_name(array->dtype), tess_context_of(array)->device->name, sharding,
              array->node ? ", tracked" : "") >= 0 &&
      fflush(stream) == 0) {
    return TESS_OK;
  }
  return tess_fail(TESS_ERROR_IO, "cannot print an array: %s", strerror(errno));
}

static tess_status check_stream(const FILE *stream) {
  return stream ? TESS_OK : tess_fail(TESS_ERROR_ARGUMENT, "there is no stream to print to");
}

tess_status tess_print_summary(const tess_array *array, FILE *stream) {
  if (!array) return tess_passed_null();
  if (tess_context_of(array)->rank != 0) return TESS_OK;
  TESS_TRY(check_stream(stream));
  return write_summary(array, stream);
}

tess_status tess_print(tess_array *array, FILE *stream) {
  if (!array) return tess_passed_null();
  tess_context *ctx = tess_context_of(array);
  TESS_ENTER(ctx);
  TESS_TRY(tess_array_ready(array));
  const excerpt shown = excerpt_of(array->shape);
  TESS_AUTO(tess_buffer) values = fetch(array, &shown);
  tess_status mine = ctx->rank == 0 ? check_stream(stream) : TESS_OK;
  if (ctx->rank == 0 && mine == TESS_OK) {
    write_values(array, &shown, values, stream);
    fputs("  ", stream);
    mine = write_summary(array, stream);
  }
  return tess_comm_agree(ctx->comm, mine);
}
