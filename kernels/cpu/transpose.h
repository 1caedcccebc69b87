/* Copies a matrix into its transpose. */
#ifndef TESS_KERNELS_CPU_TRANSPOSE_H
#define TESS_KERNELS_CPU_TRANSPOSE_H

#include "kernels/cpu/entries.h"

/* target[column * target_stride + row] = source[row * source_stride + column] */
typedef struct plane {
  int64_t size; /* of an element: 1, 2, 4 or 8 */
  int64_t rows, columns;
  int64_t target_stride, source_stride;
} plane;

/* For a matrix that fits the cache. */
void LEVEL(transpose)(void *target, const void *source, const plane *matrix);

/* For any matrix. The caller finishes the stream. */
void LEVEL(transpose_blocked)(void *target, const void *source, const plane *matrix, bool streams);

#endif
