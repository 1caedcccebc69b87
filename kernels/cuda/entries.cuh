/* The host functions that fill the table. kernels/table.h says what each does. */
#ifndef TESS_KERNELS_CUDA_ENTRIES_CUH
#define TESS_KERNELS_CUDA_ENTRIES_CUH

#include "kernels/cuda/table.h"

namespace tess {

void copy(tess_queue *queue, int64_t element_size, const tess_copy *boxes, int64_t count);
void combine(tess_queue *queue, tess_dtype dtype, tess_reduction reduction,
             const tess_combine *boxes, int64_t count);
void map(tess_queue *queue, const tess_map *call);
void select(tess_queue *queue, const tess_select *call);
void convert(tess_queue *queue, const tess_convert *call);
void generate(tess_queue *queue, const tess_generate *call);
void reduce(tess_queue *queue, const tess_reduce *call);
void fixed_sum(tess_queue *queue, const tess_fixed_sum *call);
void product(tess_queue *queue, const tess_product *call);
void layer_norm(tess_queue *queue, const tess_normalize *call);
void layer_norm_backward(tess_queue *queue, const tess_normalize *call);
void softmax(tess_queue *queue, const tess_softmax_rows *call);
void softmax_backward(tess_queue *queue, const tess_softmax_rows *call);
void attention(tess_queue *queue, const tess_attend *call);
void attention_backward(tess_queue *queue, const tess_attend *call);
void take(tess_queue *queue, const tess_gather *call);
void take_backward(tess_queue *queue, const tess_gather *call);
void cross_entropy(tess_queue *queue, const tess_entropy *call);
void cross_entropy_backward(tess_queue *queue, const tess_entropy *call);
void adamw(tess_queue *queue, const tess_adamw_update *call);

}  // namespace tess

#endif
