/* What is saved comes back, whatever the dtype, sharding, memory, layout or engine. */
#include <stdio.h>
#include <string.h>

#include "core/memory.h"
#include "io/files.h"
#include "shard/draw.h"

static tess_sharding *rows(void) { return tess_sharding_split(ctx, 0); }
static tess_sharding *columns(void) { return tess_sharding_split(ctx, 1); }
static tess_sharding *everywhere(void) { return tess_sharding_replicated(ctx); }

TEST(every_dtype_keeps_its_bits_and_its_name) {
  const char *path = path_of("dtypes.h5");
  tess_state *state = tess_state_create(ctx);
  for (tess_dtype dtype = TESS_BOOL; dtype <= TESS_C128; dtype++) {
    tess_array *array = patterned(dtype, TESS_SHAPE(7, 5), dtype, rows());
    assert_ok(tess_state_add(state, tess_dtype_name(dtype), array));
  }
  assert_ok(tess_save(state, path, NULL));
  for (tess_dtype dtype = TESS_BOOL; dtype <= TESS_C128; dtype++) {
    tess_array *loaded = tess_load(ctx, path, tess_dtype_name(dtype), columns());
    assert_patterned(loaded, dtype);
    assert_int_equal(tess_array_dtype(loaded), dtype);
  }
}

TEST(bf16_is_neither_f16_nor_u16) {
  const char *path = path_of("bf16.h5");
  assert_ok(
      tess_save(state_of("b", tess_iota(ctx, TESS_BF16, TESS_SHAPE(4), rows()), NULL), path, NULL));
  uint16_t bits[4];
  assert_ok(tess_to_host(tess_load(ctx, path, "b", rows()), bits, sizeof bits));
  assert_memory_equal(bits, ((uint16_t[]){0x0000, 0x3F80, 0x4000, 0x4040}), sizeof bits);
  tess_array *half = tess_zeros(ctx, TESS_F16, TESS_SHAPE(4), rows());
  assert_fails(tess_restore(state_of("b", half, NULL), path, NULL), TESS_ERROR_MISMATCH,
               "bf16 [4] in the file, not f16 [4]");
}

TEST(a_rank_with_nothing_to_write_holds_no_one_up) {
  const char *engines[] = {"direct", "mpio"};
  for (int i = 0; i < (has_mpi ? 2 : 1); i++) {
    const char *path = path_of("three.h5");
    tess_state *state = state_of("i", tess_iota(ctx, TESS_I32, TESS_SHAPE(3), rows()), NULL);
    assert_ok(tess_save(state, path, TESS_OPTIONS(tess_save_options, .engine = engines[i])));
    int32_t values[3];
    assert_ok(tess_to_host(tess_load(ctx, path, "i", rows()), values, sizeof values));
    assert_memory_equal(values, ((int32_t[]){0, 1, 2}), sizeof values);
  }
}

TEST(a_state_with_nothing_in_it_keeps_its_step) {
  const char *path = path_of("nothing.h5");
  int64_t step = 0;
  assert_ok(tess_save(tess_state_create(ctx), path, TESS_OPTIONS(tess_save_options, .step = 7)));
  assert_ok(tess_restore(tess_state_create(ctx), path,
                         TESS_OPTIONS(tess_restore_options, .step = &step)));
  assert_int_equal(step, 7);
  assert_ok(tess_file_verify(tess_file_open(ctx, path, NULL), NULL, NULL));
}

/* Shapes are small, 0-d and empty among them, but for a few of several chunks. */
static tess_shape draw_file_shape(uint64_t *seed, int index) {
  if (index == 0) return TESS_SHAPE(37, 11, 900 + draw_below(seed, 100));
  if (index == 1) return TESS_SHAPE(3, 400000 + draw_below(seed, 9));
  return draw_shape(seed);
}

static tess_save_options draw_options(uint64_t *seed, int trial) {
  tess_save_options options = {.size = sizeof options};
  options.engine = has_mpi && trial % 3 == 2 ? "mpio" : "direct";
  options.layout = draw_below(seed, 2) ? "owner" : "balanced";
  options.channels = draw_below(seed, ranks + 2);
  options.staging_bytes = draw_below(seed, 2) * MIB;
  return options;
}

TEST(any_sharding_restores_into_any_other) {
  enum { ARRAYS = 10 };
  for (int trial = 0; trial < 9; trial++) {
    const tess_scope scope = tess_scope_open(ctx);
    uint64_t seed = 100 * ranks + trial;
    tess_state *saved = tess_state_create(ctx);
    tess_state *restored = tess_state_create(ctx);
    tess_array *targets[ARRAYS];
    for (int i = 0; i < ARRAYS; i++) {
      TESS_AUTO_FREE char *name = tess_format("group%d/array%d", i % 3, i);
      const tess_shape shape = draw_file_shape(&seed, i);
      const tess_dtype dtype = draw_dtype(&seed);
      const tess_sharding *from = draw_sharding(ctx, &seed, shape, DRAW_PLAIN).sharding;
      const tess_sharding *to = draw_sharding(ctx, &seed, shape, DRAW_PLAIN).sharding;
      targets[i] = tess_zeros(ctx, dtype, shape, to);
      assert_ok(tess_state_add(saved, name, patterned(dtype, shape, i, from)));
      assert_ok(tess_state_add(restored, name, targets[i]));
    }
    const tess_save_options options = draw_options(&seed, trial);
    assert_ok(tess_save(saved, path_of("drawn.h5"), &options));
    assert_ok(tess_restore(restored, path_of("drawn.h5"), NULL));
    for (int i = 0; i < ARRAYS; i++) assert_patterned(targets[i], i);
    assert_ok(tess_file_verify(tess_file_open(ctx, path_of("drawn.h5"), NULL), NULL, NULL));
    tess_scope_close(scope);
  }
}

TEST(both_engines_write_the_same_bytes) {
  if (!has_mpi) skip();
  int64_t count = 3;
  char text[] = "words";
  tess_state *state = state_of("w", patterned(TESS_F32, TESS_SHAPE(901, 1003), 1, columns()), "b",
                               patterned(TESS_BOOL, TESS_SHAPE(9), 2, rows()), "scalar",
                               patterned(TESS_BF16, TESS_SCALAR, 3, everywhere()), "none",
                               patterned(TESS_F64, TESS_SHAPE(0, 3), 4, rows()), NULL);
  assert_ok(tess_state_add_integer(state, "count", &count));
  assert_ok(tess_state_add_string(state, "text", text, sizeof text));
  const char *const hints[] = {"cb_buffer_size", "1048576", NULL};
  assert_ok(tess_save(state, path_of("direct.h5"),
                      TESS_OPTIONS(tess_save_options, .stripe_count = 4, .stripe_bytes = MIB)));
  assert_ok(tess_save(state, path_of("mpio.h5"),
                      TESS_OPTIONS(tess_save_options, .engine = "mpio", .hints = hints)));
  int64_t bytes[2];
  TESS_AUTO_FREE char *direct = read_file(path_of("direct.h5"), &bytes[0]);
  TESS_AUTO_FREE char *mpio = read_file(path_of("mpio.h5"), &bytes[1]);
  assert_int_equal(bytes[0], bytes[1]);
  assert_true(memcmp(direct, mpio, bytes[0]) == 0);
}

TEST(chunks_that_their_channel_holds_do_not_move) {
  tess_array *array = patterned(TESS_U8, TESS_SHAPE(2 * ranks, MIB), 1, rows());
  tess_state *state = state_of("w", array, NULL);
  const int64_t before = counters_now().sent_bytes;
  assert_ok(tess_save(state, path_of("still.h5"), NULL));
  assert_ok(tess_restore(state, path_of("still.h5"), NULL));
  assert_int_equal(counters_now().sent_bytes, before);
  assert_patterned(array, 1);
}

TEST(every_memory_kind_saves_and_restores) {
  const tess_shape shape = TESS_SHAPE(601, 1000);
  const char *const texts[] = {"named(r=-1; r) in pinned_host", "named(r=-1; _,r) in pinned_host",
                               "named(r=-1; r) in unpinned_host",
                               "named(r=-1; _,r) in unpinned_host"};
  for (int i = 0; i < TESS_COUNT(texts); i++) {
    tess_array *source = patterned(TESS_I32, shape, i, rows());
    tess_array *array = tess_reshard(source, tess_sharding_parse(ctx, texts[i]));
    assert_ok(tess_save(state_of("w", array, NULL), path_of("kind.h5"), NULL));
    assert_patterned(tess_load(ctx, path_of("kind.h5"), "w", tess_sharding_parse(ctx, texts[i])),
                     i);
  }
}

TEST(a_pending_sum_is_saved_summed_and_restored_as_a_sum) {
  const tess_sharding *partial = tess_sharding_named(tess_mesh_create(ctx, "r=-1"), "partial(r)");
  int32_t term[2] = {rank + 1, 10};
  tess_array *sum = tess_from_tile(ctx, TESS_I32, TESS_SHAPE(2), term, partial, NULL);
  assert_ok(tess_save(state_of("sum", sum, NULL), path_of("sum.h5"), NULL));
  tess_array *target = tess_from_tile(ctx, TESS_I32, TESS_SHAPE(2), term, partial, NULL);
  assert_ok(tess_restore(state_of("sum", target, NULL), path_of("sum.h5"), NULL));
  assert_true(tess_sharding_equal(tess_array_sharding(target), partial));
  assert_ok(tess_to_host(target, term, sizeof term));
  assert_int_equal(term[0], ranks * (ranks + 1) / 2);
  assert_int_equal(term[1], 10 * ranks);
}

TEST(wrapped_memory_is_read_and_written_through_its_strides) {
  int32_t memory[3][4];
  for (int i = 0; i < 12; i++) memory[i / 4][i % 4] = 100 * rank + i;
  const int64_t strides[] = {1, 4};
  tess_array *wrapped =
      tess_from_tile(ctx, TESS_I32, TESS_SHAPE(2 * ranks, 3), memory, rows(),
                     TESS_OPTIONS(tess_tile_options, .strides = strides, .wrap = 1));
  tess_state *state = state_of("w", wrapped, NULL);
  assert_ok(tess_save(state, path_of("wrapped.h5"), NULL));
  int32_t saved[6];
  assert_ok(
      tess_file_read(tess_file_open(ctx, path_of("wrapped.h5"), NULL), 0, 6 * rank, 6, saved));
  for (int i = 0; i < 6; i++) assert_int_equal(saved[i], 100 * rank + i / 3 + i % 3 * 4);
  memset(memory, 0, sizeof memory);
  assert_ok(tess_restore(state, path_of("wrapped.h5"), NULL));
  for (int i = 0; i < 12; i++)
    assert_int_equal(memory[i / 4][i % 4], i % 4 < 2 ? 100 * rank + i : 0);
}

TEST(a_restore_does_not_show_in_an_array_that_shared_the_buffer) {
  const tess_shape shape = TESS_SHAPE(6, 4);
  assert_ok(
      tess_save(state_of("w", patterned(TESS_F32, shape, 1, rows()), NULL), path_of("a.h5"), NULL));
  tess_array *target = patterned(TESS_F32, shape, 2, rows());
  tess_array *sharer = tess_reshard(target, rows());
  assert_ok(tess_restore(state_of("w", target, NULL), path_of("a.h5"), NULL));
  assert_patterned(target, 1);
  assert_patterned(sharer, 2);
}

TEST(arrays_that_are_still_arriving_are_waited_for) {
  const tess_shape shape = TESS_SHAPE(300, 1000);
  tess_array *source = tess_reshard_begin(patterned(TESS_F32, shape, 1, columns()), rows());
  assert_ok(tess_save(state_of("w", source, NULL), path_of("arriving.h5"), NULL));
  tess_array *target = tess_reshard_begin(patterned(TESS_F32, shape, 2, columns()), rows());
  assert_ok(tess_restore(state_of("w", target, NULL), path_of("arriving.h5"), NULL));
  assert_patterned(target, 1);
}

static tess_array *own_value(int64_t first) {
  int64_t values[DRAW_MAX_RANKS + 2];
  for (int i = 0; i < rank + 2; i++) values[i] = first + 2 * rank + i;
  return tess_from_tile(ctx, TESS_I64, TESS_SHAPE(rank + 2), values,
                        tess_sharding_opaque(ctx, NULL), NULL);
}

TEST(each_rank_gets_its_own_opaque_value_back) {
  const char *path = path_of("opaque.h5");
  assert_ok(tess_save(state_of("mine", own_value(0), NULL), path, NULL));
  tess_array *target = own_value(1000);
  assert_ok(tess_restore(state_of("mine", target, NULL), path, NULL));
  tess_array *loaded = tess_load(ctx, path, "mine", tess_sharding_opaque(ctx, NULL));
  assert_ok(tess_save(state_of("restored", target, "loaded", loaded, NULL), path, NULL));
  tess_file *file = tess_file_open(ctx, path, NULL);
  for (int i = 0; i < 2 * ranks; i++) {
    const int holder = i / 2;
    TESS_AUTO_FREE char *name = tess_format("%s/%d", i % 2 ? "loaded" : "restored", holder);
    int64_t values[DRAW_MAX_RANKS + 2];
    assert_ok(tess_file_read(file, tess_file_find(file, name), 0, holder + 2, values));
    for (int k = 0; k < holder + 2; k++) assert_int_equal(values[k], 2 * holder + k);
  }
}

TEST(a_save_and_a_restore_take_bounded_scratch) {
  tess_array *array = tess_iota(ctx, TESS_I32, TESS_SHAPE(12 * 1024 * ranks, 1024), columns());
  tess_state *state = state_of("w", array, NULL);
  assert_ok(tess_reset_peak(ctx));
  const int64_t before = counters_now().live_bytes;
  assert_ok(tess_save(state, path_of("wide.h5"), NULL));
  assert_ok(tess_restore(state, path_of("wide.h5"), NULL));
  CHECK(counters_now().peak_bytes - before < 46 * MIB, "%lld MiB of scratch for a 48 MiB tile",
        (long long)(counters_now().peak_bytes - before) / MIB);
  assert_int_equal(counters_now().live_bytes, before);
}

SUITE_MAIN
