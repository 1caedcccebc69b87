/* The host functions that fill the table. kernels/table.h says what each does. */
#ifndef TESS_KERNELS_CUDA_ENTRIES_CUH
#define TESS_KERNELS_CUDA_ENTRIES_CUH

#include "kernels/cuda/table.h"

namespace tess {

void copy(tess_queue *queue, int64_t element_size, const tess_copy *boxes, int64_t count);
void combine(tess_queue *queue, tess_dtype dtype, tess_reduction reduction,
             const tess_combine *boxes, int64_t count);

#define TESS_DECLARE_KERNEL(name, type) void name(tess_queue *queue, const type *call);
TESS_KERNELS(TESS_DECLARE_KERNEL)

}  // namespace tess

#endif
