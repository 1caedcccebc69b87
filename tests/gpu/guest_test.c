/* Tessera beside a program's own CUDA code. */
#include <tessera/cuda.h>

#include "harness/suite.h"

#define assert_cuda(call) assert_int_equal((call), cudaSuccess)

enum { LENGTH = 1000 };

static cudaStream_t stream_of_context(void) {
  cudaStream_t stream = NULL;
  int device = -1;
  assert_ok(tess_cuda_stream(ctx, &stream));
  assert_ok(tess_cuda_device(ctx, &device));
  assert_cuda(cudaSetDevice(device));
  return stream;
}

static tess_array *split_iota(void) {
  return tess_iota(ctx, TESS_F32, TESS_SHAPE(LENGTH), tess_sharding_split(ctx, 0));
}

static double sum_of(tess_array *array) { return item_of(tess_sum(array, TESS_ALL_AXES)); }

TEST(the_stream_sees_a_tile_that_is_still_arriving) {
  tess_tile tile;
  assert_ok(
      tess_array_tile(tess_reshard_begin(split_iota(), tess_sharding_replicated(ctx)), &tile));
  assert_false(tile.on_host);
  float values[LENGTH];
  cudaStream_t stream = stream_of_context();
  assert_cuda(cudaMemcpyAsync(values, tile.data, sizeof values, cudaMemcpyDeviceToHost, stream));
  assert_cuda(cudaStreamSynchronize(stream));
  for (int i = 0; i < LENGTH; i++) assert_close(values[i], i, 0);
}

TEST(operations_follow_what_the_stream_was_given) {
  tess_array *array = split_iota();
  tess_tile tile;
  assert_ok(tess_array_tile_mutable(array, &tile));
  assert_cuda(cudaMemsetAsync(tile.data, 0, (size_t)tile.shape.dims[0] * sizeof(float),
                              stream_of_context()));
  assert_close(sum_of(tess_reshard(array, tess_sharding_replicated(ctx))), 0, 0);
}

TEST(the_programs_own_device_memory_can_be_wrapped) {
  cudaStream_t stream = stream_of_context();
  const float ones[] = {1, 1, 1};
  void *own = NULL;
  assert_cuda(cudaMalloc(&own, sizeof ones));
  assert_cuda(cudaMemcpyAsync(own, ones, sizeof ones, cudaMemcpyHostToDevice, stream));
  tess_array *array =
      tess_from_tile(ctx, TESS_F32, TESS_SHAPE(3 * ranks), own, tess_sharding_split(ctx, 0),
                     TESS_OPTIONS(tess_tile_options, .on_device = 1, .wrap = 1));
  assert_close(sum_of(tess_reshard(array, tess_sharding_replicated(ctx))), 3 * ranks, 0);
  assert_cuda(cudaFree(own));
}

TEST(another_current_device_is_neither_used_nor_disturbed) {
  int count = 0, ours = 0, current = -1;
  assert_cuda(cudaGetDeviceCount(&count));
  if (most_over_ranks(count < 2)) skip();
  assert_ok(tess_cuda_device(ctx, &ours));
  assert_ok(tess_trim(ctx));
  assert_cuda(cudaSetDevice((ours + 1) % count));
  assert_close(sum_of(tess_matmul(split_iota(), split_iota())), 332833500, 1e-5);
  assert_cuda(cudaGetDevice(&current));
  assert_int_equal(current, (ours + 1) % count);
}

TEST(a_chain_of_operations_never_waits_for_the_gpu) {
  int64_t waits = 0;
  for (int turn = 0; turn < 2; turn++) {
    const tess_scope scope = tess_scope_open(ctx);
    waits = -counters_now().device_waits;
    tess_array *x = tess_reshard(tess_exp(tess_neg(split_iota())), tess_sharding_replicated(ctx));
    tess_array *y = tess_add_scalar(tess_sum(tess_mul(split_iota(), x), TESS_ALL_AXES), 1);
    waits += counters_now().device_waits;
    assert_close(item_of(y), 1.9206735942, 1e-5); /* 1 + e / (e - 1)^2 */
    tess_scope_close(scope);
  }
  assert_int_equal(waits, 0);
}

SUITE_MAIN
