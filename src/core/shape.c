/* Shapes and lists of axes. */
#include "core/shape.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/status.h"

int64_t tess_shape_span(tess_shape shape, int first, int stop) {
  uint64_t count = 1; /* unsigned, since a user's shape may not have been checked */
  for (int axis = first; axis < stop && axis < TESS_MAX_DIMS; axis++) {
    count *= (uint64_t)shape.dims[axis];
  }
  return (int64_t)count;
}

int64_t tess_shape_count(tess_shape shape) { return tess_shape_span(shape, 0, shape.ndim); }

bool tess_shape_equal(tess_shape a, tess_shape b) {
  if (a.ndim != b.ndim) return false;
  for (int axis = 0; axis < a.ndim && axis < TESS_MAX_DIMS; axis++) {
    if (a.dims[axis] != b.dims[axis]) return false;
  }
  return true;
}

tess_status tess_shape_check(tess_shape shape) {
  if (shape.ndim == -1) return tess_passed_null(); /* the shape of a NULL array */
  if (shape.ndim < 0 || shape.ndim > TESS_MAX_DIMS) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a shape has 0 to %d axes, not %d", TESS_MAX_DIMS,
                     shape.ndim);
  }
  int64_t count = 1;
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t extent = shape.dims[axis];
    if (extent < 0) {
      return tess_fail(TESS_ERROR_ARGUMENT, "shape %s has a negative extent",
                       tess_shape_text(shape).text);
    }
    if (extent > 0 &&
        (__builtin_mul_overflow(count, extent, &count) || count > TESS_MAX_ELEMENTS)) {
      return tess_fail(TESS_ERROR_ARGUMENT, "shape %s overflows: the limit is 2^59 elements",
                       tess_shape_text(shape).text);
    }
  }
  return TESS_OK;
}

tess_status tess_shape_broadcast(tess_shape a, tess_shape b, tess_shape *result) {
  tess_shape both = {.ndim = a.ndim > b.ndim ? a.ndim : b.ndim};
  for (int back = 1; back <= both.ndim; back++) {
    const int64_t left = back <= a.ndim ? a.dims[a.ndim - back] : 1;
    const int64_t right = back <= b.ndim ? b.dims[b.ndim - back] : 1;
    if (left != right && left != 1 && right != 1) {
      return tess_fail(TESS_ERROR_ARGUMENT,
                       "shapes %s and %s do not broadcast: %" PRId64 " meets %" PRId64,
                       tess_shape_text(a).text, tess_shape_text(b).text, left, right);
    }
    both.dims[both.ndim - back] = left == 1 ? right : left;
  }
  *result = both;
  return tess_shape_check(both);
}

tess_shape tess_shape_drop(tess_shape shape, uint32_t axes) {
  tess_shape kept = {0};
  for (int axis = 0; axis < shape.ndim; axis++) {
    if (!(axes >> axis & 1)) kept.dims[kept.ndim++] = shape.dims[axis];
  }
  return kept;
}

tess_status tess_axis_resolve(tess_shape shape, int *axis) {
  if (*axis < -shape.ndim || *axis >= shape.ndim) {
    return tess_fail(TESS_ERROR_ARGUMENT, "shape %s has no axis %d", tess_shape_text(shape).text,
                     *axis);
  }
  if (*axis < 0) *axis += shape.ndim;
  return TESS_OK;
}

tess_status tess_axes_resolve(tess_shape shape, tess_axes *axes, uint32_t *mask) {
  if (axes->count == -1) {
    axes->count = shape.ndim;
    for (int axis = 0; axis < shape.ndim; axis++) axes->axes[axis] = axis;
  }
  if (axes->count < 0 || axes->count > TESS_MAX_DIMS) {
    return tess_fail(TESS_ERROR_ARGUMENT, "%d axes were named for shape %s", axes->count,
                     tess_shape_text(shape).text);
  }
  *mask = 0;
  for (int i = 0; i < axes->count; i++) {
    TESS_TRY(tess_axis_resolve(shape, &axes->axes[i]));
    const uint32_t bit = 1U << axes->axes[i];
    if (*mask & bit) return tess_fail(TESS_ERROR_ARGUMENT, "axis %d is named twice", axes->axes[i]);
    *mask |= bit;
  }
  return TESS_OK;
}

tess_shape_words tess_shape_text(tess_shape shape) {
  tess_shape_words words = {"["};
  size_t length = 1;
  for (int axis = 0; axis < shape.ndim && axis < TESS_MAX_DIMS; axis++) {
    length += (size_t)snprintf(words.text + length, sizeof words.text - length, "%s%" PRId64,
                               axis ? ", " : "", shape.dims[axis]);
  }
  words.text[length] = ']';
  return words;
}
