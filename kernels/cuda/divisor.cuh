/* From a flat index to coordinates, without the GPU's slow 64-bit division. */
#ifndef TESS_KERNELS_CUDA_DIVISOR_CUH
#define TESS_KERNELS_CUDA_DIVISOR_CUH

#include "kernels/cuda/launch.cuh"

namespace tess {

/* Granlund and Montgomery's multiplier. It is exact for every int64_t from 0 up. */
struct Divisor {
  int64_t value;
  uint64_t multiplier;
  int64_t shift;
};

inline Divisor divisor_of(int64_t value) {
  const int shift = value > 1 ? 64 - __builtin_clzll(value - 1) : 0;
  const unsigned __int128 excess = (uint64_t{1} << shift) - value;
  return {value, static_cast<uint64_t>((excess << 64) / value) + 1, shift};
}

/* Returns index % divisor, and leaves the quotient in `index`. */
DEVICE int64_t split_off(int64_t &index, const Divisor &divisor) {
  const uint64_t whole = index;
  index = (__umul64hi(whole, divisor.multiplier) + whole) >> static_cast<int>(divisor.shift);
  return whole - index * divisor.value;
}

/* Calls visit(axis, coordinate) for each axis. Axis 0 is the fastest. The first and the last stand
 * outside the loop, so that the common cases of one axis and two run straight through. */
template <typename Visit>
DEVICE void each_coordinate(const Divisor *extents, int ndim, int64_t index, Visit visit) {
  visit(0, ndim == 1 ? index : split_off(index, extents[0]));
  if (ndim == 1) return;
  ROLLED for (int axis = 1; axis < ndim - 1; axis++) visit(axis, split_off(index, extents[axis]));
  visit(ndim - 1, index);
}

}  // namespace tess

#endif
