/* A walk deals a shape to threads, in packs along its last axis, for several strided operands. */
#ifndef TESS_KERNELS_CUDA_WALK_CUH
#define TESS_KERNELS_CUDA_WALK_CUH

#include "kernels/cuda/divisor.cuh"
#include "kernels/cuda/pack.cuh"

namespace tess {

/* One pack of each operand. The result is operand 0. */
template <int Operands>
struct Place {
  Slice of[Operands];
};

/* Axes are listed fastest first, and the first extent counts packs. */
template <int Operands>
struct Walk {
  int ndim;
  int64_t packs, width;
  Divisor extents[TESS_MAX_DIMS];
  int64_t strides[TESS_MAX_DIMS][Operands];

  /* Past the last pack, the slices are empty. */
  template <int N>
  DEVICE Place<Operands> place(int64_t pack) const {
    Place<Operands> result;
    int count = 0;
    UNROLLED for (int k = 0; k < Operands; k++) result.of[k] = {0, strides[0][k], 0};
    if (pack >= packs) return result;
    each_coordinate(extents, ndim, pack, [&](int axis, int64_t index) {
      if (axis == 0) {
        index *= N;
        count = count_within<N>(width - index);
      }
      UNROLLED for (int k = 0; k < Operands; k++) result.of[k].first += index * strides[axis][k];
    });
    UNROLLED for (int k = 0; k < Operands; k++) result.of[k].count = count;
    return result;
  }
};

/* A shape with the strides of a row-major result, and those of its inputs. */
template <int Operands>
struct Layouts {
  tess_shape shape;
  int64_t strides[Operands][TESS_MAX_DIMS] = {};

  explicit Layouts(tess_shape of) : shape(of) { set(0, tess_layout_row_major(of).strides); }

  void set(int operand, const int64_t *to) {
    memcpy(strides[operand], to, shape.ndim * sizeof *to);
  }

  Layouts &coalesce() {
    int64_t *all[Operands];
    for (int k = 0; k < Operands; k++) all[k] = strides[k];
    tess_layout_coalesce(&shape, all, Operands);
    return *this;
  }

  /* Of a shape that has axes and elements. */
  Walk<Operands> walk(int pack) const {
    Walk<Operands> result = {shape.ndim, 1, shape.dims[shape.ndim - 1]};
    for (int axis = 0; axis < shape.ndim; axis++) {
      const int from = shape.ndim - 1 - axis;
      result.extents[axis] = divisor_of(tess_divide_up(shape.dims[from], axis == 0 ? pack : 1));
      result.packs *= result.extents[axis].value;
      for (int k = 0; k < Operands; k++) result.strides[axis][k] = strides[k][from];
    }
    return result;
  }
};

/* The grid for each_pack. */
template <int Operands>
Grid grid_of(const Walk<Operands> &walk) {
  return {tess_divide_up(walk.packs, 2 * BLOCK)};
}

/* Calls finish(the result's slice, fetch(place)) for a thread's two packs. Both are fetched first,
 * to keep enough loads in flight, but there is one copy of `finish`, which may be long. */
template <int N, int Operands, typename Fetch, typename Finish>
DEVICE void each_pack(const Walk<Operands> &walk, Fetch fetch, Finish finish) {
  const int64_t first = int64_t{blockIdx.x} * 2 * BLOCK + threadIdx.x;
  if (first >= walk.packs) return;
  Slice targets[2];
  decltype(fetch(Place<Operands>())) fetched[2];
  UNROLLED for (int i = 0; i < 2; i++) {
    const Place<Operands> place = walk.template place<N>(first + i * BLOCK);
    targets[i] = place.of[0];
    fetched[i] = fetch(place);
  }
  ROLLED while (targets[0].count > 0) {
    finish(Slice{targets[0].first, 1, targets[0].count}, fetched[0]);
    targets[0] = targets[1];
    fetched[0] = fetched[1];
    targets[1].count = 0;
  }
}

}  // namespace tess

#endif
