/* The few values that printing shows of an array, and their text. */
#ifndef TESS_ARRAY_EXCERPT_H
#define TESS_ARRAY_EXCERPT_H

#include <stdio.h>
#include <tessera/core.h>

enum { TESS_MOST_SHOWN = 42 };

/* Gives the row-major positions of the values shown, and returns how many there are. */
int64_t tess_excerpt_positions(tess_shape shape, int64_t positions[TESS_MOST_SHOWN]);

/* Writes those values, which lie end to end in host memory, up to where the summary begins. */
void tess_excerpt_write(const tess_context *ctx, tess_dtype dtype, tess_shape shape,
                        const char *values, FILE *stream);

#endif
