/* Strided operands, taken a range of their row-major order at a time, so that the arithmetic only
 * ever sees contiguous elements. */
#ifndef TESS_KERNELS_CPU_CURSOR_H
#define TESS_KERNELS_CPU_CURSOR_H

#include "kernels/cpu/entries.h"

/* A place in a shape that is not empty. A run is what is left of the innermost axis. */
typedef struct cursor {
  tess_shape shape;
  int64_t strides[TESS_MAX_DIMS];
  int64_t index[TESS_MAX_DIMS];
  int64_t offset;
} cursor;

void LEVEL(cursor_start)(cursor *at, const tess_shape *shape, const int64_t *strides,
                         int64_t start);

static inline int64_t cursor_run(const cursor *at) {
  return at->shape.dims[at->shape.ndim - 1] - at->index[at->shape.ndim - 1];
}

static inline int64_t cursor_stride(const cursor *at) { return at->strides[at->shape.ndim - 1]; }

/* By no more than the run. */
static inline void cursor_advance(cursor *at, int64_t count) {
  for (int axis = at->shape.ndim - 1; axis >= 0; axis--, count = 1) {
    at->index[axis] += count;
    at->offset += count * at->strides[axis];
    if (at->index[axis] < at->shape.dims[axis]) return;
    at->offset -= at->index[axis] * at->strides[axis];
    at->index[axis] = 0;
  }
}

/* `count` elements of `size` bytes, a stride apart on each side. */
typedef struct run {
  int64_t size, count;
  int64_t target_stride, source_stride;
} run;
void LEVEL(copy_run)(void *target, const void *source, const run *elements);

static inline void fill_run(void *target, const void *element, int64_t size, int64_t count) {
  LEVEL(copy_run)(target, element, &(run){size, count, 1, 0});
}

/* The elements [start, start + count) of a shape. */
typedef struct element_range {
  const tess_shape *shape;
  int64_t start, count;
} element_range;

/* Where they lie if they are contiguous, and otherwise NULL. */
void *LEVEL(locate)(const element_range *part, const tess_strided *operand, int64_t size);

/* The same, but scattered ones are gathered into `scratch`. */
const void *LEVEL(gather)(const element_range *part, const tess_strided *operand, int64_t size,
                          void *scratch);

void LEVEL(scatter)(const element_range *part, const tess_strided *operand, int64_t size,
                    const void *elements);

#endif
