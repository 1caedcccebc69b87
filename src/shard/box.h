/* A box is a rectangular part of a global index space. */
#ifndef TESS_SHARD_BOX_H
#define TESS_SHARD_BOX_H

#include <tessera/core.h>

typedef struct tess_box {
  tess_shape shape;
  int64_t origin[TESS_MAX_DIMS];
} tess_box;

/* False when they share no element. */
bool tess_box_intersect(const tess_box *a, const tess_box *b, tess_box *both);

/* Cuts the row-major stretch [start, stop) of `shape` into non-empty boxes, in order, and returns
 * how many. Each box is itself one row-major stretch. */
enum { TESS_MAX_STRETCH_BOXES = 2 * TESS_MAX_DIMS - 1 };
int tess_box_stretch(tess_shape shape, int64_t start, int64_t stop, tess_box *boxes);

#endif
