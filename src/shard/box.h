/* A box is a rectangular part of a global index space. */
#ifndef TESS_SHARD_BOX_H
#define TESS_SHARD_BOX_H

#include <tessera/core.h>

typedef struct tess_box {
  tess_shape shape;
  int64_t origin[TESS_MAX_DIMS];
} tess_box;

/* -1, 0 or 1, as two lists of numbers compare in a dictionary. */
static inline int tess_index_compare(const int64_t *a, const int64_t *b, int count) {
  for (int i = 0; i < count; i++) {
    if (a[i] != b[i]) return a[i] < b[i] ? -1 : 1;
  }
  return 0;
}

/* False when they share no element. */
bool tess_box_intersect(const tess_box *a, const tess_box *b, tess_box *both);

bool tess_box_equal(const tess_box *a, const tess_box *b);

/* An order by origin and then by shape, for boxes with as many axes. */
int tess_box_compare(const tess_box *a, const tess_box *b);

/* Whether `part`, a non-empty box within `whole`, is the row-major range of it from `start`. */
bool tess_box_is_range(const tess_box *whole, const tess_box *part, int64_t start);

/* Cuts the row-major range [start, stop) of `shape` into non-empty boxes, in order, and returns
 * how many. Each box is itself one row-major range. */
enum { TESS_MAX_RANGE_BOXES = 2 * TESS_MAX_DIMS - 1 };
int tess_range_boxes(tess_shape shape, int64_t start, int64_t stop, tess_box *boxes);

#endif
