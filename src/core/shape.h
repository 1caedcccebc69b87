/* Shapes and lists of axes: checking them, broadcasting them, and writing them in messages. */
#ifndef TESS_CORE_SHAPE_H
#define TESS_CORE_SHAPE_H

#include <tessera/core.h>

/* So that a size in bytes, of any dtype, fits 64 bits with room to spare. */
#define TESS_MAX_ELEMENTS (INT64_C(1) << 59)

/* 0 to 8 axes, none negative, whose non-zero extents multiply to at most TESS_MAX_ELEMENTS. */
tess_status tess_shape_check(tess_shape shape);

/* The product of the extents of axes [first, stop). */
int64_t tess_shape_span(tess_shape shape, int first, int stop);

/* NumPy's rule. */
tess_status tess_shape_broadcast(tess_shape a, tess_shape b, tess_shape *result);

/* The shape without the axes whose bits are set. */
tess_shape tess_shape_drop(tess_shape shape, uint32_t axes);

/* Checks an axis that may count from the end, and makes it count from the start. */
tess_status tess_axis_resolve(tess_shape shape, int *axis);

/* The same for a list without repeats, which TESS_ALL_AXES becomes. `mask` has a bit for each. */
tess_status tess_axes_resolve(tess_shape shape, tess_axes *axes, uint32_t *mask);

/* "[5, 10]", for a "%s" within one expression: tess_shape_text(shape).text. */
typedef struct tess_shape_words {
  char text[TESS_MAX_DIMS * 22 + 8];
} tess_shape_words;
tess_shape_words tess_shape_text(tess_shape shape);

#endif
