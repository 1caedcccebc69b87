/* Arrays about 2 GiB long, where 32-bit counts and single system calls give out. */
#include <stdio.h>

#include "io/files.h"

static void visit_tile(tess_array *array, bool fills) {
  tess_tile tile;
  assert_ok(fills ? tess_array_tile_mutable(array, &tile) : tess_array_tile(array, &tile));
  uint8_t *data = tile.data;
  uint8_t value = tile.origin[0] % 251;
  for (int64_t i = 0; tile.held && i < tile.shape.dims[0]; i++) {
    if (fills) data[i] = value;
    CHECK(data[i] == value, "element %lld is %d", (long long)(tile.origin[0] + i), data[i]);
    value = value == 250 ? 0 : value + 1;
  }
}

TEST(more_than_2_gib_reshards_saves_and_loads) {
  const char *path = path_of("bytes.h5");
  const tess_shape shape = TESS_SHAPE((INT64_C(1) << 31) + 8);
  tess_array *spread = tess_zeros(ctx, TESS_U8, shape, tess_sharding_split(ctx, 0));
  visit_tile(spread, true);
  tess_array *whole = tess_reshard(spread, tess_sharding_single(ctx, ranks - 1));
  tess_state *state = state_of("w", whole, NULL);
  assert_ok(tess_reset_peak(ctx));
  const int64_t before = counters_now().live_bytes;
  assert_ok(tess_save(state, path, NULL));
  assert_ok(tess_restore(state, path, NULL));
  assert_true(counters_now().peak_bytes - before <= 128 * MIB);
  visit_tile(whole, false);
  tess_release(state);
  tess_release(whole);
  tess_release(spread);
  visit_tile(tess_load(ctx, path, "w", tess_sharding_split(ctx, 0)), false);
  cut_file(path, 0);
}

TEST(a_write_just_under_2_gib_keeps_its_tail) {
  enum { COUNT = (1 << 28) - 1 };
  assert_ok(tess_trim(ctx));
  if (shrink_job(1)) {
    const char *path = path_of("words.h5");
    tess_array *iota = tess_iota(ctx, TESS_I64, TESS_SHAPE(COUNT), tess_sharding_single(ctx, 0));
    assert_ok(tess_save(state_of("w", iota, NULL), path, NULL));
    int64_t tail[512];
    assert_ok(tess_file_read(tess_file_open(ctx, path, NULL), 0, COUNT - 512, 512, tail));
    for (int i = 0; i < 512; i++) assert_int_equal(tail[i], COUNT - 512 + i);
  }
  regrow_job();
}

SUITE_MAIN
