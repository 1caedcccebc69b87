/* A layout is a shape with strides, in elements: where each index of a tile lies in memory. */
#ifndef TESS_CORE_LAYOUT_H
#define TESS_CORE_LAYOUT_H

#include <tessera/core.h>

typedef struct tess_layout {
  tess_shape shape;
  int64_t strides[TESS_MAX_DIMS]; /* 0 repeats an element; negative runs backwards */
} tess_layout;

tess_layout tess_layout_row_major(tess_shape shape);

/* Whether the elements lie in row-major order without gaps. Empty layouts do. */
bool tess_layout_is_contiguous(const tess_layout *layout);

int64_t tess_layout_offset(const tess_layout *layout, const int64_t *index);

/* The same elements, in the same order, as `shape`. False when that needs a copy. */
bool tess_layout_reshape(const tess_layout *layout, tess_shape shape, tess_layout *result);

/* Axis i of the result is axis order[i]. */
tess_layout tess_layout_permute(const tess_layout *layout, const int *order);

/* Repeats the layout to a shape that it broadcasts to. */
tess_layout tess_layout_broadcast(const tess_layout *layout, tess_shape shape);

/* Where each index of `shape` lands in the row-major result of reducing the axes whose bits are
 * set: those axes have stride 0. */
tess_layout tess_layout_reduce(tess_shape shape, uint32_t axes);

/* Drops axes of extent 1, and merges neighbours that are one run in all `count` sets of strides.
 * At least one axis is left, so that a kernel always has an inner loop. */
void tess_layout_coalesce(tess_shape *shape, int64_t *const *strides, int count);

#endif
