/* Work down columns. A block takes a strip of columns along x, so that a warp reads side by side,
 * and a chunk of the rows along y. Chunks are short, which fills the GPU and keeps sums accurate;
 * a later launch merges them. */
#ifndef TESS_KERNELS_CUDA_COLUMNS_CUH
#define TESS_KERNELS_CUDA_COLUMNS_CUH

#include "kernels/cuda/pack.cuh"

namespace tess {

struct Columns {
  int64_t count; /* each is a pack wide */
  int64_t rows;
  int64_t strips, chunks;
  int width, chunk_rows;

  /* `folded` is the size of what down_block takes. */
  Grid grid(size_t folded) const { return {strips * chunks, width, folded * BLOCK}; }

  DEVICE int64_t column() const {
    return int64_t{blockIdx.x % static_cast<unsigned>(strips)} * width + threadIdx.x;
  }
  DEVICE int64_t chunk() const { return blockIdx.x / static_cast<unsigned>(strips); }
  DEVICE int64_t first_row() const { return chunk() * chunk_rows; }
  DEVICE int rows_here() const {
    return static_cast<int>(least<int64_t>(rows - first_row(), chunk_rows));
  }
};

/* There is one chunk even of no rows. */
inline Columns columns_of(int64_t count, int64_t rows) {
  constexpr int ROWS_A_THREAD = 16;
  int width = BLOCK;
  while (width > WARP && BLOCK / width * (ROWS_A_THREAD / 2) < rows) width /= 2;
  while (width > 1 && width / 2 >= count) width /= 2;
  const int chunk_rows = BLOCK / width * ROWS_A_THREAD;
  const int64_t chunks = tess_most(tess_divide_up(rows, chunk_rows), 1);
  return {count, rows, tess_divide_up(count, width), chunks, width, chunk_rows};
}

/* Every thread of a block calls this, once. The threads with y = 0 get their columns' results. */
template <typename T, int N, typename Merge>
DEVICE void down_block(T (&values)[N], Merge merge) {
  T *mine = shared<T>() + threadIdx.y * blockDim.x + threadIdx.x;
  ROLLED for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
    if (threadIdx.y >= half && threadIdx.y < 2 * half) {
      UNROLLED for (int i = 0; i < N; i++) mine[i * BLOCK] = values[i];
    }
    __syncthreads();
    if (threadIdx.y < half) {
      UNROLLED for (int i = 0; i < N; i++) {
        values[i] = merge(values[i], mine[i * BLOCK + half * blockDim.x]);
      }
    }
  }
}

}  // namespace tess

#endif
