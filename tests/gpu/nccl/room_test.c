/* NCCL finds device memory for each first use, though the pool has taken it all. The emulated GPU
 * has TESSERA_EMULATED_MEMORY bytes, and a connection takes TESSERA_EMULATED_NCCL_MEMORY. */
#include <cuda_runtime_api.h>

#include "harness/suite.h"

enum { PAGE = 2 << 20 };

static size_t free_bytes(void) {
  size_t unused = 0, total = 0;
  assert_int_equal(cudaMemGetInfo(&unused, &total), cudaSuccess);
  return unused;
}

static void let_pool_take_all(void) {
  assert_ok(tess_barrier(ctx));
  assert_ok(tess_trim(ctx));
  const int64_t bytes = (int64_t)(free_bytes() / PAGE * PAGE); /* alike on all ranks */
  tess_release(tess_zeros(ctx, TESS_U8, TESS_SHAPE(bytes), tess_sharding_replicated(ctx)));
  assert_in_range(free_bytes(), 0, PAGE);
}

/* The times that the move waited for the GPU. */
static int64_t move_with_full_pool(int64_t length, tess_sharding *from, tess_sharding *to) {
  tess_array *source = tess_iota(ctx, TESS_I32, TESS_SHAPE(length, 4), from);
  let_pool_take_all();
  const int64_t before = counters_now().device_waits;
  tess_array *moved = tess_reshard(source, to);
  const int64_t waits = counters_now().device_waits - before;
  assert_close(item_of(tess_sum(moved, TESS_ALL_AXES)), 2.0 * length * (4 * length - 1), 0);
  return waits;
}

TEST(a_first_exchange_has_room_and_the_next_does_not_wait) {
  tess_sharding *rows = tess_sharding_split(ctx, 0), *columns = tess_sharding_split(ctx, 1);
  assert_true(move_with_full_pool(8, rows, columns) > 0);
  assert_int_equal(move_with_full_pool(8, rows, columns), 0);
}

TEST(a_collective_has_room_at_each_new_size) {
  tess_sharding *rows = tess_sharding_split(ctx, 0), *whole = tess_sharding_replicated(ctx);
  assert_true(move_with_full_pool(8, rows, whole) > 0);
  assert_true(move_with_full_pool(2048, rows, whole) > 0);
  assert_int_equal(move_with_full_pool(2048, rows, whole), 0);
}

TEST(a_new_group_has_room) {
  tess_mesh *mesh = tess_mesh_create(ctx, "x=2,y=2");
  assert_true(move_with_full_pool(8, tess_sharding_named(mesh, "y,_"),
                                  tess_sharding_named(mesh, "_,_")) > 0);
}

SUITE_MAIN
