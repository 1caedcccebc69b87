/* One piece of more than 2 GiB, which no count of MPI's can hold. */
#include <string.h>

#include "harness/suite.h"

enum { PERIOD = 251, BLOCK = PERIOD * 4096 };
static const int64_t COUNT = (INT64_C(1) << 31) + 8;

/* Element i is i mod 251. */
static void write_or_check(tess_array *array, bool writes) {
  static uint8_t block[BLOCK];
  for (int i = 0; i < BLOCK; i++) block[i] = (uint8_t)(i % PERIOD);
  tess_tile tile;
  assert_ok(writes ? tess_array_tile_mutable(array, &tile) : tess_array_tile(array, &tile));
  if (!tile.held) return;
  assert_int_equal(tile.shape.dims[0], COUNT);
  for (int64_t at = 0; at < COUNT; at += BLOCK) {
    const size_t bytes = COUNT - at < BLOCK ? (size_t)(COUNT - at) : BLOCK;
    if (writes) memcpy((uint8_t *)tile.data + at, block, bytes);
    CHECK(memcmp((uint8_t *)tile.data + at, block, bytes) == 0, "wrong from %lld", (long long)at);
  }
}

TEST(more_than_two_gibibytes_move_in_one_piece) {
  tess_array *source = tess_zeros(ctx, TESS_U8, TESS_SHAPE(COUNT), tess_sharding_single(ctx, 0));
  write_or_check(source, true);
  write_or_check(tess_reshard(source, tess_sharding_single(ctx, 1)), false);
  assert_int_equal(counters_now().received_bytes, rank == 1 ? COUNT : 0);
}

SUITE_MAIN
