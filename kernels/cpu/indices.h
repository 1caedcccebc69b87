/* Where an index into a split axis falls. */
#ifndef TESS_KERNELS_CPU_INDICES_H
#define TESS_KERNELS_CPU_INDICES_H

#include "kernels/table.h"

enum { IN_ANOTHER_TILE = -1, OUTSIDE_THE_AXIS = -2 };

/* The place of index j in a tile of `extent` entries, or one of the above. */
static inline int64_t place_of(const tess_indices *indices, int64_t j, int64_t extent) {
  int64_t index = indices->dtype == TESS_I32 ? ((const int32_t *)indices->data)[j]
                                             : ((const int64_t *)indices->data)[j];
  if (index < 0 && indices->wraps) index += indices->total;
  if (index < 0 || index >= indices->total) return OUTSIDE_THE_AXIS;
  index -= indices->first;
  return index >= 0 && index < extent ? index : IN_ANOTHER_TILE;
}

#endif
