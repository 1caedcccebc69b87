/* The number of ranks is no part of a checkpoint. Smaller jobs run on the first few ranks. */
#include <string.h>

#include "core/memory.h"
#include "io/files.h"
#include "shard/draw.h"

enum { ARRAYS = 5 };
static const char *const names[ARRAYS] = {"big", "cube", "none", "odd", "scalar"};
static const unsigned kinds[] = {DRAW_SINGLE, DRAW_EVEN, DRAW_CONCRETE, DRAW_IRREGULAR, DRAW_NAMED};

/* With a `shift`, the arrays have other values. */
static tess_state *draw_state(uint64_t seed, unsigned kind, int shift, tess_array **arrays) {
  const tess_shape shapes[ARRAYS] = {TESS_SHAPE(600, 1100), TESS_SHAPE(6, 4, 12), TESS_SHAPE(4, 0),
                                     TESS_SHAPE(4099), TESS_SCALAR};
  const tess_dtype dtypes[ARRAYS] = {TESS_F32, TESS_BF16, TESS_F64, TESS_U8, TESS_I64};
  tess_state *state = tess_state_create(ctx);
  for (int i = 0; i < ARRAYS; i++) {
    const tess_sharding *sharding = draw_sharding(ctx, &seed, shapes[i], kind).sharding;
    arrays[i] = patterned(dtypes[i], shapes[i], i + shift, sharding);
    assert_ok(tess_state_add(state, names[i], arrays[i]));
  }
  return state;
}

static const char *saved_by(int count, int kind) {
  TESS_AUTO_FREE char *name = tess_format("by-%d-%d.h5", count, kind);
  return path_of(name);
}

static void assert_report_adds_up(const tess_file_report *report, int writers) {
  assert_string_equal(report->layout, "balanced");
  assert_int_equal(report->tensors, ARRAYS);
  assert_int_equal(report->tiles, 3 + 1 + 0 + 1 + 1);
  assert_int_equal(report->data_bytes, 600 * 1100 * 4 + 6 * 4 * 12 * 2 + 4099 + 8);
  assert_int_equal(report->check_bytes, 8 * report->tiles);
  assert_int_equal(report->channel_count, writers);
  assert_int_equal(report->rank_count, writers);
  int64_t lines = 0;
  for (int i = 0; i < writers; i++) lines += report->channel_lines[i];
  assert_int_equal(lines, 645 + 1 + 2 + 1);
  assert_int_equal(lines * 4096, report->data_bytes + report->padding_bytes);
  assert_int_equal(report->largest_tile_lines, 256);
  assert_true(report->spread_lines <= report->largest_tile_lines);
}

TEST(any_number_of_ranks_restores_what_any_other_saved_and_the_digest_is_one) {
  const int most = ranks;
  tess_array *arrays[ARRAYS];
  for (int writers = 1; writers <= most; writers++) {
    for (int kind = 0, in = shrink_job(writers); in && kind < TESS_COUNT(kinds); kind++) {
      assert_ok(tess_save(draw_state(writers, kinds[kind], 0, arrays), saved_by(writers, kind),
                          TESS_OPTIONS(tess_save_options, .step = 10 * writers + kind)));
    }
    regrow_job();
  }
  const uint64_t digest = report_of(saved_by(1, 0)).digest;
  for (int readers = 1; readers <= most; readers++) {
    for (int i = 0, in = shrink_job(readers); in && i < most * TESS_COUNT(kinds); i++) {
      const tess_scope scope = tess_scope_open(ctx);
      const int writers = 1 + i / TESS_COUNT(kinds);
      const char *path = saved_by(writers, i % TESS_COUNT(kinds));
      tess_state *state =
          draw_state(i, kinds[(i + writers + readers) % TESS_COUNT(kinds)], 7, arrays);
      assert_ok(tess_restore(state, path, NULL));
      for (int k = 0; k < ARRAYS; k++) assert_patterned(arrays[k], k);
      const tess_file_report report = report_of(path);
      assert_int_equal(report.digest, digest);
      assert_int_equal(report.step, 10 * writers + i % TESS_COUNT(kinds));
      assert_report_adds_up(&report, writers);
      tess_scope_close(scope);
    }
    regrow_job();
  }
}

static uint64_t digest_of(const char *name, tess_dtype dtype, tess_shape shape, uint64_t seed) {
  tess_array *array = patterned(dtype, shape, seed, tess_sharding_split(ctx, 0));
  assert_ok(tess_save(state_of(name, array, NULL), path_of("digest.h5"), NULL));
  return report_of(path_of("digest.h5")).digest;
}

TEST(the_digest_changes_with_a_name_a_dtype_a_shape_or_a_value) {
  const uint64_t digest = digest_of("w", TESS_F32, TESS_SHAPE(4, 6), 1);
  assert_int_not_equal(digest, digest_of("v", TESS_F32, TESS_SHAPE(4, 6), 1));
  assert_int_not_equal(digest, digest_of("w", TESS_I32, TESS_SHAPE(4, 6), 1));
  assert_int_not_equal(digest, digest_of("w", TESS_F32, TESS_SHAPE(6, 4), 1));
  assert_int_not_equal(digest, digest_of("w", TESS_F32, TESS_SHAPE(4, 6), 2));
}

TEST(the_layout_and_the_channels_decide_who_writes) {
  const char *path = path_of("layout.h5");
  tess_state *state = state_of(
      "w", patterned(TESS_U8, TESS_SHAPE(8, MIB), 1, tess_sharding_single(ctx, ranks - 1)), NULL);
  assert_ok(tess_save(state, path, TESS_OPTIONS(tess_save_options, .layout = "owner")));
  tess_file_report report = report_of(path);
  assert_string_equal(report.layout, "owner");
  assert_int_equal(report.channel_lines[ranks - 1], 8 * 256);
  assert_int_equal(report.spread_lines, 8 * 256);
  assert_ok(tess_save(state, path, TESS_OPTIONS(tess_save_options, .channels = 2)));
  report = report_of(path);
  assert_int_equal(report.channel_count, 2);
  assert_memory_equal(report.channel_lines, ((int64_t[]){1024, 1024}), 2 * sizeof(int64_t));
}

TEST(a_scalar_saved_in_the_background_on_two_ranks_loads_on_three) {
  if (shrink_job(2)) {
    tess_array *scalar = tess_full(ctx, TESS_F32, TESS_SCALAR, 2.5, tess_sharding_replicated(ctx));
    tess_state *state = state_of("s", scalar, NULL);
    assert_ok(tess_save_begin(state, path_of("scalar.h5"), NULL));
    assert_ok(tess_save_wait(state));
  }
  regrow_job();
  if (shrink_job(3)) {
    tess_array *scalar = tess_load(ctx, path_of("scalar.h5"), "s", tess_sharding_replicated(ctx));
    assert_true(item_of(scalar) == 2.5 && tess_array_shape(scalar).ndim == 0);
  }
  regrow_job();
}

static tess_state *opaque_state(void) {
  int64_t value = rank;
  const tess_sharding *opaque = tess_sharding_opaque(ctx, NULL);
  return state_of("mine", tess_from_tile(ctx, TESS_I64, TESS_SCALAR, &value, opaque, NULL), NULL);
}

TEST(opaque_values_restore_on_neither_more_ranks_nor_fewer) {
  if (shrink_job(3)) assert_ok(tess_save(opaque_state(), path_of("opaque.h5"), NULL));
  regrow_job();
  assert_fails(tess_restore(opaque_state(), path_of("opaque.h5"), NULL), TESS_ERROR_MISMATCH,
               "saved on 3 ranks, not 4");
  if (shrink_job(2)) {
    assert_fails(tess_restore(opaque_state(), path_of("opaque.h5"), NULL), TESS_ERROR_MISMATCH,
                 "saved on 3 ranks, not 2");
  }
  regrow_job();
}

SUITE_MAIN
