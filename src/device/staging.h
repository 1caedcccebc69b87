/* Boxes packed end to end, as they travel in messages and through pinned memory. */
#ifndef TESS_DEVICE_STAGING_H
#define TESS_DEVICE_STAGING_H

#include "device/device.h"
#include "shard/box.h"

/* The same strides, from the element at `index`. */
static inline tess_strided tess_strided_at(const tess_strided *tile, int ndim, const int64_t *index,
                                           int64_t element_size) {
  int64_t offset = 0;
  for (int axis = 0; axis < ndim; axis++) offset += index[axis] * tile->strides[axis];
  tess_strided moved = *tile;
  moved.data = (char *)tile->data + offset * element_size;
  return moved;
}

tess_strided tess_strided_of(void *data, const tess_layout *layout);
tess_strided tess_strided_row_major(void *data, tess_shape shape);
bool tess_strided_is_contiguous(const tess_strided *tile, tess_shape shape);

/* Copies between the row-major range [start, stop) of a strided box and packed memory. */
typedef struct tess_packing {
  tess_shape shape;
  tess_strided box;
  int64_t start, stop;
  char *packed;
  int64_t element_size;
  int64_t packed_size; /* of a packed element, if it is cast on the way; otherwise 0 */
} tess_packing;

/* Each gives at most TESS_MAX_RANGE_BOXES copies, and returns how many. */
int tess_pack(const tess_packing *packing, tess_copy *copies);
int tess_unpack(const tess_packing *packing, tess_copy *copies);

#endif
