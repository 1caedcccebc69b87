/* cuBLAS's fast kernels need each row of a matrix to start and to end at a multiple of 16 bytes;
 * the others are up to 7 times slower. A large product whose matrices lie otherwise, as with a
 * vocabulary of 50257, goes through padded copies of them, a part at a time. */
#ifndef TESS_KERNELS_CUDA_PADDING_CUH
#define TESS_KERNELS_CUDA_PADDING_CUH

#include <initializer_list>

#include "kernels/cuda/blas.h"
#include "kernels/cuda/entries.cuh"
#include "kernels/cuda/launch.cuh"

namespace tess {

inline tess_dtype result_dtype(const tess_product &call) {
  return call.is_wide ? tess_dtype_widened(call.dtype) : call.dtype;
}

/* Below these, the copies cost more than the slower kernels do. */
inline bool is_worth_padding(const tess_queue *queue, const tess_product &call) {
  constexpr int64_t LEAST_EXTENT = 128;
  constexpr double LEAST_TERMS = 1 << 27;
  const bool on_tensor_cores =
      tess_dtype_size(call.dtype) == 2 || (call.dtype == TESS_F32 && queue->allows_tf32);
  return on_tensor_cores && tess_least(tess_least(call.m, call.n), call.k) >= LEAST_EXTENT &&
         static_cast<double>(call.m) * call.n * call.k >= LEAST_TERMS;
}

/* The axes of a product. An operand has the batch, and two of the others. */
enum { BATCH, M, N, K, AXES };

struct Extents {
  int64_t of[AXES];
};

/* An operand, and the copy that stands in for it if it needs one. */
struct Padded {
  tess_matrices own;
  tess_dtype dtype;
  int rows, columns; /* its axes */
  bool is_copied = false;
  tess_matrices copy = {};

  int dense_axis() const { return own.column_stride == 1 ? columns : rows; }

  /* Lays the copy out for parts up to that size, as the operand lies, and gives its bytes. */
  int64_t lay_out(const Extents &size) {
    const bool by_rows = dense_axis() == columns;
    const int64_t step = tess_round_up(size.of[dense_axis()], 128 / tess_dtype_size(dtype));
    const int64_t each = step * size.of[by_rows ? rows : columns];
    copy = {nullptr, each, by_rows ? step : 1, by_rows ? 1 : step};
    return is_copied ? size.of[BATCH] * each * tess_dtype_size(dtype) : 0;
  }

  tess_matrices own_part(const Extents &first) const {
    tess_matrices part = own;
    const int64_t offset = first.of[BATCH] * own.batch_stride + first.of[rows] * own.row_stride +
                           first.of[columns] * own.column_stride;
    part.data = static_cast<char *>(own.data) + offset * tess_dtype_size(dtype);
    return part;
  }

  void transfer(tess_queue *queue, const Extents &size, tess_matrices to,
                tess_matrices from) const {
    const tess_copy box = {TESS_SHAPE(size.of[BATCH], size.of[rows], size.of[columns]),
                           {to.data, {to.batch_stride, to.row_stride, to.column_stride}},
                           {from.data, {from.batch_stride, from.row_stride, from.column_stride}}};
    tess::copy(queue, tess_dtype_size(dtype), &box, 1);
  }

  /* What the product takes for that part. */
  tess_matrices bring(tess_queue *queue, const Extents &first, const Extents &size,
                      bool is_read) const {
    if (!is_copied) return own_part(first);
    if (is_read) transfer(queue, size, copy, own_part(first));
    return copy;
  }
};

class PaddedProduct {
 public:
  PaddedProduct(const tess_queue *queue, const tess_product &call) : call_(call) {
    if (!is_worth_padding(queue, call)) return;
    const int64_t unit = TESS_GEMM_ALIGNMENT / tess_dtype_size(call.dtype);
    for (const Padded *x : {&a_, &b_, &c_}) {
      if (whole_.of[x->dense_axis()] % unit != 0) units_.of[x->dense_axis()] = unit;
    }
    for (Padded *x : {&a_, &b_, &c_}) {
      x->is_copied = units_.of[x->rows] > 1 || units_.of[x->columns] > 1 ||
                     !tess_cuda_is_aligned(&x->own, call.batch, x->dtype);
    }
  }

  /* Calls multiply(queue, part, scratch) for parts of c that cover it. k is never cut, so each
   * element is still rounded once. A product with both a bias and c to add gets wide scratch.
   * For a product with a bias, `multiply` may ask its queue for cuBLASLt's workspace. That may take
   * the place of the scratch, but never of the copies. */
  template <typename Multiply>
  void run(tess_queue *queue, Multiply multiply) {
    const Extents step = choose_step();
    tess_queue for_parts = acquire(queue, padded(step));
    Extents first = {};
    for (first.of[BATCH] = 0; first.of[BATCH] < call_.batch; first.of[BATCH] += step.of[BATCH]) {
      for (first.of[M] = 0; first.of[M] < call_.m; first.of[M] += step.of[M]) {
        for (first.of[N] = 0; first.of[N] < call_.n; first.of[N] += step.of[N]) {
          Extents size = step;
          for (int axis : {BATCH, M, N}) {
            size.of[axis] = tess_least(step.of[axis], whole_.of[axis] - first.of[axis]);
          }
          const tess_product part = bring(queue, first, size);
          multiply(&for_parts, &part, scratch_.copy);
          if (c_.is_copied) c_.transfer(queue, size, c_.own_part(first), part.c);
        }
      }
    }
  }

 private:
  Extents padded(Extents size) const {
    for (int axis : {M, N, K}) size.of[axis] = tess_round_up(size.of[axis], units_.of[axis]);
    return size;
  }

  int64_t bytes_for(Extents size) {
    size = padded(size);
    return a_.lay_out(size) + b_.lay_out(size) + c_.lay_out(size);
  }

  static Extents halved(Extents size, int axis) {
    const int64_t half = tess_divide_up(size.of[axis], 2);
    size.of[axis] = tess_least(size.of[axis], axis == BATCH ? half : tess_round_up(half, 256));
    return size;
  }

  Extents choose_step() {
    constexpr int64_t MOST_BYTES = 256 << 20;
    Extents step = whole_;
    while (bytes_for(step) > MOST_BYTES) {
      const bool by_rows = bytes_for(halved(step, M)) <= bytes_for(halved(step, N));
      const Extents next = halved(step, step.of[BATCH] > 1 ? BATCH : by_rows ? M : N);
      if (bytes_for(next) == bytes_for(step)) break;
      step = next;
    }
    return step;
  }

  /* Gives the queue for the parts' products. */
  tess_queue acquire(tess_queue *queue, const Extents &size) {
    Workspace workspace;
    for (Padded *x : {&a_, &b_, &c_, &scratch_}) {
      const int64_t bytes = x->lay_out(size);
      workspace.reserve(&x->copy.data, bytes);
    }
    const bool copies_bias = call_.bias && units_.of[N] > 1;
    workspace.reserve(&bias_, copies_bias ? size.of[N] * tess_dtype_size(call_.dtype) : 0);
    tess_queue for_parts = *queue;
    if (call_.bias && (a_.is_copied || b_.is_copied || c_.is_copied)) {
      workspace.reserve(&for_parts.owner, TESS_GEMM_WORKSPACE_BYTES);
      for_parts.workspace = [](tess_queue *self, int64_t) { return self->owner; };
    }
    workspace.acquire(queue);
    if (units_.of[K] > 1) clear_factors(queue);
    return for_parts;
  }

  /* The padding along k is zeros, and stays so. What other padding gives is thrown away. */
  void clear_factors(tess_queue *queue) const {
    const size_t bytes = static_cast<char *>(c_.copy.data) - static_cast<char *>(a_.copy.data);
    require_success(
        cudaMemsetAsync(a_.copy.data, 0, bytes, static_cast<cudaStream_t>(queue->stream)),
        "product");
  }

  const void *bring_bias(tess_queue *queue, int64_t first, int64_t count) const {
    const int64_t size = tess_dtype_size(call_.dtype);
    char *own = static_cast<char *>(const_cast<void *>(call_.bias)) + first * size;
    if (units_.of[N] == 1) return own;
    const tess_copy box = {TESS_SHAPE(count), {bias_, {1}}, {own, {1}}};
    copy(queue, size, &box, 1);
    return bias_;
  }

  tess_product bring(tess_queue *queue, const Extents &first, const Extents &size) const {
    const Extents full = padded(size);
    tess_product part = call_;
    part.batch = full.of[BATCH];
    part.m = full.of[M];
    part.n = full.of[N];
    part.k = full.of[K];
    part.a = a_.bring(queue, first, size, true);
    part.b = b_.bring(queue, first, size, true);
    part.c = c_.bring(queue, first, size, call_.accumulates);
    if (call_.bias) part.bias = bring_bias(queue, first.of[N], size.of[N]);
    return part;
  }

  const tess_product &call_;
  const Extents whole_ = {{call_.batch, call_.m, call_.n, call_.k}};
  Extents units_ = {{1, 1, 1, 1}}; /* that each axis is padded to a multiple of */
  Padded a_ = {call_.a, call_.dtype, M, K}, b_ = {call_.b, call_.dtype, K, N};
  Padded c_ = {call_.c, result_dtype(call_), M, N};
  Padded scratch_ = {call_.c, tess_dtype_widened(call_.dtype), M, N,
                     call_.bias &&call_.accumulates};
  void *bias_ = nullptr;
};

}  // namespace tess

#endif
