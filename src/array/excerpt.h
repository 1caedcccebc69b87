/* The few values that printing shows of an array, and their text. */
#ifndef TESS_ARRAY_EXCERPT_H
#define TESS_ARRAY_EXCERPT_H

#include <stdio.h>

#include "core/layout.h"
#include "kernels/table.h"

enum { TESS_MOST_SHOWN = 42 };

/* The values shown, as a view of the array's row-major elements that begins at the first. */
tess_layout tess_excerpt_view(tess_shape shape);

/* Gives the row-major positions of the values shown, and returns how many there are. */
int64_t tess_excerpt_positions(tess_shape shape, int64_t positions[TESS_MOST_SHOWN]);

/* Writes those values, which lie end to end in host memory, up to where the summary begins. */
void tess_excerpt_write(const tess_kernels *host, tess_dtype dtype, tess_shape shape,
                        const char *values, FILE *stream);

#endif
