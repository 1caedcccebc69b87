/* The CUDA kernel table. */
#include "kernels/cuda/entries.cuh"

static constexpr tess_kernels filled() {
  tess_kernels table = {};
  table.copy = tess::copy;
  table.combine = tess::combine;
  table.map = tess::map;
  table.select = tess::select;
  table.convert = tess::convert;
  table.generate = tess::generate;
  table.reduce = tess::reduce;
  table.fixed_sum = tess::fixed_sum;
  table.product = tess::product;
  table.layer_norm = tess::layer_norm;
  table.layer_norm_backward = tess::layer_norm_backward;
  table.softmax = tess::softmax;
  table.softmax_backward = tess::softmax_backward;
  table.attention = tess::attention;
  table.attention_backward = tess::attention_backward;
  table.take = tess::take;
  table.take_backward = tess::take_backward;
  table.cross_entropy = tess::cross_entropy;
  table.cross_entropy_backward = tess::cross_entropy_backward;
  table.adamw = tess::adamw;
  return table;
}

const tess_kernels *tess_cuda_kernels(void) {
  static constexpr tess_kernels table = filled();
  return &table;
}
