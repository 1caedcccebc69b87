/* A matrix shows its first rows, and anything else one flat run. A long run shows its ends. */
#include "array/excerpt.h"

#include <inttypes.h>
#include <math.h>

#include "core/dtype.h"
#include "core/integer.h"

enum { LONGEST_RUN = 7, AT_EACH_END = 3, MOST_ROWS = 6 };
_Static_assert(TESS_MOST_SHOWN == MOST_ROWS * LONGEST_RUN, "every value shown has a place");

typedef struct excerpt {
  int64_t rows, length;
  int64_t shown_rows, shown_length;
  bool scientific;
} excerpt;

static excerpt excerpt_of(tess_shape shape) {
  const int64_t rows = shape.ndim == 2 ? shape.dims[0] : 1;
  const int64_t length = shape.ndim == 2 ? shape.dims[1] : tess_shape_count(shape);
  return (excerpt){rows, length, tess_least(rows, MOST_ROWS),
                   length > LONGEST_RUN ? 2 * (int64_t)AT_EACH_END : length};
}

/* The axes are the rows, the two ends of a long run, and the values at an end. */
tess_layout tess_excerpt_view(tess_shape shape) {
  const excerpt shown = excerpt_of(shape);
  const int64_t ends = shown.length > shown.shown_length ? 2 : 1;
  const int64_t each = shown.shown_length / ends;
  return (tess_layout){TESS_SHAPE(shown.shown_rows, ends, each),
                       {shown.length, shown.length - each, 1}};
}

int64_t tess_excerpt_positions(tess_shape shape, int64_t positions[TESS_MOST_SHOWN]) {
  const tess_layout view = tess_excerpt_view(shape);
  const int64_t *dims = view.shape.dims;
  const int64_t count = tess_shape_count(view.shape);
  for (int64_t i = 0; i < count; i++) {
    const int64_t index[] = {i / dims[2] / dims[1], i / dims[2] % dims[1], i % dims[2]};
    positions[i] = tess_layout_offset(&view, index);
  }
  return count;
}

static void convert(const tess_kernels *host, tess_dtype to, void *result, tess_dtype from,
                    const void *source) {
  host->convert(NULL, &(tess_convert){from, to, TESS_SCALAR, result, {.data = (void *)source}});
}

/* NumPy's rule, over the values shown that are finite and not zero. */
static bool needs_scientific(const tess_kernels *host, tess_dtype dtype, const char *values,
                             int64_t count) {
  if (tess_dtype_is_complex(dtype)) count *= 2;
  dtype = tess_dtype_part(dtype);
  double least = INFINITY;
  double most = 0;
  for (int64_t i = 0; i < count; i++) {
    double real = 0;
    convert(host, TESS_F64, &real, dtype, values + i * tess_dtype_size(dtype));
    if (real == 0 || !isfinite(real)) continue;
    least = fmin(least, fabs(real));
    most = fmax(most, fabs(real));
  }
  return most >= 1e8 || least < 1e-4 || most / least > 1e3;
}

static double without_nan_sign(double x) { return isnan(x) ? fabs(x) : x; }

static void write_value(const tess_kernels *host, tess_dtype dtype, bool scientific,
                        const char *element, FILE *stream) {
  if (tess_dtype_is_float(dtype) || tess_dtype_is_storage(dtype)) {
    double parts[2] = {0};
    convert(host, TESS_C128, parts, dtype, element);
    fprintf(stream, scientific ? "%.4e" : "%.4f", without_nan_sign(parts[0]));
    if (tess_dtype_is_complex(dtype)) {
      fprintf(stream, scientific ? "%+.4ej" : "%+.4fj", without_nan_sign(parts[1]));
    }
    return;
  }
  int64_t integer = 0;
  convert(host, TESS_I64, &integer, dtype, element);
  if (dtype == TESS_BOOL) {
    fputs(integer ? "true" : "false", stream);
  } else if (dtype == TESS_U64) {
    fprintf(stream, "%" PRIu64, (uint64_t)integer);
  } else {
    fprintf(stream, "%" PRId64, integer);
  }
}

static void write_run(const tess_kernels *host, tess_dtype dtype, const excerpt *shown,
                      const char *values, FILE *stream) {
  fputc('[', stream);
  for (int64_t i = 0; i < shown->shown_length; i++) {
    const bool after_gap = i == AT_EACH_END && shown->length > shown->shown_length;
    if (i > 0) fputs(after_gap ? ", ..., " : ", ", stream);
    write_value(host, dtype, shown->scientific, values + i * tess_dtype_size(dtype), stream);
  }
  fputc(']', stream);
}

void tess_excerpt_write(const tess_kernels *host, tess_dtype dtype, tess_shape shape,
                        const char *values, FILE *stream) {
  excerpt shown = excerpt_of(shape);
  shown.scientific = needs_scientific(host, dtype, values, shown.shown_rows * shown.shown_length);
  if (shape.ndim != 2) {
    write_run(host, dtype, &shown, values, stream);
    fputs("  ", stream);
    return;
  }
  fputs("[\n", stream);
  for (int64_t row = 0; row < shown.shown_rows; row++) {
    fputs("  ", stream);
    write_run(host, dtype, &shown, values + row * shown.shown_length * tess_dtype_size(dtype),
              stream);
    fputc('\n', stream);
  }
  if (shown.rows > shown.shown_rows) {
    fprintf(stream, "  ... %" PRId64 " more rows\n", shown.rows - shown.shown_rows);
  }
  fputs("]  ", stream);
}
