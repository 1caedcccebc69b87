/* A slice is written as NumPy would index it. */
#include "slice.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "words.h"

tess_status cli_parse_shape(const char *text, tess_shape *shape) {
  *shape = TESS_SCALAR;
  if (strcmp(text, "scalar") == 0) return TESS_OK;
  char *end;
  for (const char *at = text; isdigit((unsigned char)*at); at = end + 1) {
    if (shape->ndim == TESS_MAX_DIMS) {
      return tess_fail(TESS_ERROR_ARGUMENT, "--shape %s has more than %d axes", text,
                       TESS_MAX_DIMS);
    }
    errno = 0;
    shape->dims[shape->ndim++] = strtoll(at, &end, 10);
    if (errno == 0 && *end == '\0') return TESS_OK;
    if (errno != 0 || (*end != 'x' && *end != ',')) break;
  }
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "--shape is \"%s\", not extents such as 8192x8192, or scalar", text);
}

tess_status cli_parse_slice(const char *slice, tess_shape shape, int axes[2], int64_t *origin) {
  int axis = 0;
  int drawn = 0;
  const char *at = slice;
  for (; axis < shape.ndim && (axis == 0 || *at == ','); axis++) {
    at += axis > 0;
    at += strspn(at, " ");
    char *end;
    const int64_t index = strtoll(at, &end, 10);
    if (*at == ':' && drawn < 2) {
      axes[drawn++] = axis;
      at++;
    } else if (end == at) {
      break;
    } else if (index < -shape.dims[axis] || index >= shape.dims[axis]) {
      return tess_fail(TESS_ERROR_ARGUMENT, "the index %.*s is outside axis %d of %s",
                       (int)(end - at), at, axis, cli_shape_text(shape).text);
    } else {
      origin[axis] = index < 0 ? index + shape.dims[axis] : index;
      at = end;
    }
    at += strspn(at, " ");
  }
  if (axis == shape.ndim && drawn == 2 && !*at) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "--slice is \"%s\", and not two \":\" and an index for each other axis of %s, "
                   "with commas between them",
                   slice, cli_shape_text(shape).text);
}
