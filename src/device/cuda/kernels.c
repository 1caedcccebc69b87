/* The CUDA kernels, each called with this process's GPU current. */
#include "device/cuda/kernels.h"

#include "device/cuda/gpu.h"
#include "kernels/cuda/table.h"

static void copy(tess_queue *queue, int64_t element_size, const tess_copy *boxes, int64_t count) {
  TESS_ON_GPU;
  tess_cuda_kernels()->copy(queue, element_size, boxes, count);
}

static void combine(tess_queue *queue, tess_dtype dtype, tess_reduction reduction,
                    const tess_combine *boxes, int64_t count) {
  TESS_ON_GPU;
  tess_cuda_kernels()->combine(queue, dtype, reduction, boxes, count);
}

/* clang-format off */
#define OTHER_KERNELS(X) \
  X(map, tess_map) \
  X(select, tess_select) \
  X(convert, tess_convert) \
  X(generate, tess_generate) \
  X(reduce, tess_reduce) \
  X(fixed_sum, tess_fixed_sum) \
  X(product, tess_product) \
  X(layer_norm, tess_normalize) \
  X(layer_norm_backward, tess_normalize) \
  X(softmax, tess_softmax_rows) \
  X(softmax_backward, tess_softmax_rows) \
  X(attention, tess_attend) \
  X(attention_backward, tess_attend) \
  X(take, tess_gather) \
  X(take_backward, tess_gather) \
  X(cross_entropy, tess_entropy) \
  X(cross_entropy_backward, tess_entropy) \
  X(adamw, tess_adamw_update)
/* clang-format on */

#define DEFINE(name, call_type)                                         \
  static void name##_on_gpu(tess_queue *queue, const call_type *call) { \
    TESS_ON_GPU;                                                        \
    tess_cuda_kernels()->name(queue, call);                             \
  }
OTHER_KERNELS(DEFINE)

#define ENTRY(name, call_type) .name = name##_on_gpu,
const tess_kernels tess_kernels_on_gpu = {.copy = copy, .combine = combine, OTHER_KERNELS(ENTRY)};

#define SLOT(name, call_type) void (*name)(void);
_Static_assert(sizeof(struct {SLOT(copy, ) SLOT(combine, ) OTHER_KERNELS(SLOT)}) ==
                   sizeof(tess_kernels),
               "a kernel of the table is missing here");
