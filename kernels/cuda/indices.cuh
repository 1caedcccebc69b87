/* Where an index into a whole axis falls in one tile of it. */
#ifndef TESS_KERNELS_CUDA_INDICES_CUH
#define TESS_KERNELS_CUDA_INDICES_CUH

#include "kernels/cuda/dtypes.cuh"

namespace tess {

constexpr int64_t IN_ANOTHER_TILE = -1, OUTSIDE_THE_AXIS = -2;

/* The place of index j among the tile's `extent` entries, or one of the two above. */
DEVICE int64_t place_in_tile(const tess_indices &indices, int64_t j, int64_t extent) {
  int64_t index =
      indices.dtype == TESS_I32 ? *at<TESS_I32>(indices.data, j) : *at<TESS_I64>(indices.data, j);
  if (index < 0 && indices.wraps) index += indices.total;
  if (index < 0 || index >= indices.total) return OUTSIDE_THE_AXIS;
  index -= indices.first;
  return index >= 0 && index < extent ? index : IN_ANOTHER_TILE;
}

}  // namespace tess

#endif
