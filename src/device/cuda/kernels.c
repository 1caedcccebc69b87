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

#define DEFINE(name, call_type)                                         \
  static void name##_on_gpu(tess_queue *queue, const call_type *call) { \
    TESS_ON_GPU;                                                        \
    tess_cuda_kernels()->name(queue, call);                             \
  }
TESS_KERNELS(DEFINE)

#define ENTRY(name, call_type) .name = name##_on_gpu,
const tess_kernels tess_kernels_on_gpu = {.copy = copy, .combine = combine, TESS_KERNELS(ENTRY)};
