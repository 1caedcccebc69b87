/* Saves and restores of blocks. Each element follows from its global index, and the memory around a
 * block holds a guard value. */
#include <string.h>

#include "io/schedule/schedule.h"
#include "io/state/state.h"

/* These come last, since the library's headers use the names of their variables. */
#include "io/files.h"
#include "move/blocks.h"
#include "shard/draw.h"

enum { MOST_BLOCKS = 64 };

typedef struct own_blocks {
  tess_state *state;
  test_block items[MOST_BLOCKS];
  int count;
} own_blocks;

/* Cuts a box at random, and gives each part to a rank or two. All ranks draw alike. */
static void scatter(own_blocks *own, test_block whole, int depth, uint64_t *seed) {
  const int ndim = whole.box.shape.ndim;
  const int axis = ndim > 0 ? (int)draw_below(seed, ndim) : 0;
  if (depth > 0 && ndim > 0 && whole.box.shape.dims[axis] > 1) {
    test_block rest = whole;
    whole.box.shape.dims[axis] = 1 + draw_below(seed, whole.box.shape.dims[axis] - 1);
    rest.box.origin[axis] += whole.box.shape.dims[axis];
    rest.box.shape.dims[axis] -= whole.box.shape.dims[axis];
    scatter(own, whole, depth - 1, seed);
    scatter(own, rest, depth - 1, seed);
    return;
  }
  for (int64_t replicas = 1 + (draw_below(seed, 4) == 0); replicas > 0; replicas--) {
    uint64_t layout = draw_below(seed, 1 << 30);
    if (draw_below(seed, ranks) != rank) continue;
    test_block *block = &own->items[own->count++];
    *block = make_block(whole.dtype, whole.global_shape, whole.box, layout % 2 ? &layout : NULL);
    assert_ok(add_block(own->state, "w", block));
  }
}

static void draw_blocks(own_blocks *own, tess_dtype dtype, tess_shape shape, uint64_t *seed) {
  own->state = tess_state_create(ctx);
  own->count = 0;
  scatter(own, (test_block){dtype, shape, {shape}}, (int)draw_below(seed, 5), seed);
}

static void fill_all(const own_blocks *own, int64_t shift) {
  for (int i = 0; i < own->count; i++) fill_block(&own->items[i], shift);
}

static void check_all(const own_blocks *own, int64_t shift) {
  for (int i = 0; i < own->count; i++) check_block(&own->items[i], shift);
}

/* The caller frees the values. */
static char *whole_values(tess_dtype dtype, tess_shape shape, int64_t shift) {
  char *values = tess_allocate(tess_shape_count(shape), tess_dtype_size(dtype));
  for (int64_t i = 0; i < tess_shape_count(shape); i++) {
    store_element(dtype, values + i * tess_dtype_size(dtype), i, shift);
  }
  return values;
}

static void assert_array_holds(tess_array *array, int64_t shift) {
  assert_made(array);
  const size_t bytes = tess_shape_count(array->shape) * tess_dtype_size(array->dtype);
  TESS_AUTO_FREE char *right = whole_values(array->dtype, array->shape, shift);
  TESS_AUTO_FREE char *actual = tess_allocate(1, bytes + 1);
  assert_ok(tess_to_host(array, actual, bytes));
  assert_true(memcmp(actual, right, bytes) == 0);
}

TEST(any_blocks_restore_into_any_others_and_into_arrays) {
  static const tess_dtype dtypes[] = {TESS_U8, TESS_BF16, TESS_F32, TESS_F64};
  const tess_shape large[] = {TESS_SHAPE(601, 1003), TESS_SHAPE(2, 3, 170001)};
  for (uint64_t trial = 0; trial < (on_cpu() ? 40 : 14); trial++) {
    const tess_scope scope = tess_scope_open(ctx);
    uint64_t seed = trial;
    const tess_shape shape = trial % 13 == 0 ? large[trial % 2] : draw_shape(&seed);
    const tess_dtype dtype = dtypes[draw_below(&seed, 4)];
    own_blocks saved;
    own_blocks restored;
    draw_blocks(&saved, dtype, shape, &seed);
    draw_blocks(&restored, trial % 3 ? dtype : dtypes[draw_below(&seed, 4)], shape, &seed);
    fill_all(&saved, 1);
    fill_all(&restored, 2);
    const char *path = path_of(trial % 5 == 4 ? "drawn.safetensors" : "drawn.h5");
    assert_ok(tess_save(saved.state, path,
                        TESS_OPTIONS(tess_save_options, .channels = draw_below(&seed, ranks + 1),
                                     .layout = trial % 4 ? "balanced" : "owner",
                                     .engine = has_mpi && trial % 10 == 1 ? "mpio" : "direct")));
    assert_ok(tess_restore(restored.state, path,
                           TESS_OPTIONS(tess_restore_options, .exact = 1, .cast = 1)));
    check_all(&restored, 1);
    assert_array_holds(
        tess_load(ctx, path, "w", draw_sharding(ctx, &seed, shape, DRAW_PLAIN).sharding), 1);
    tess_scope_close(scope);
  }
}

TEST(blocks_and_an_equal_array_give_one_digest_on_other_rank_counts) {
  const tess_shape shape = TESS_SHAPE(700, 1001);
  TESS_AUTO_FREE char *from_array = tess_format("%s", path_of("array.h5"));
  TESS_AUTO_FREE char *from_blocks = tess_format("%s", path_of("blocks.h5"));
  uint64_t seed = 3;
  own_blocks own;
  draw_blocks(&own, TESS_F32, shape, &seed);
  fill_all(&own, 5);
  assert_ok(tess_save(own.state, from_blocks, NULL));
  if (shrink_job((ranks + 1) / 2)) {
    tess_array *array = tess_load(ctx, from_blocks, "w", tess_sharding_split(ctx, 1));
    assert_array_holds(array, 5);
    assert_ok(tess_save(state_of("w", array, NULL), from_array, NULL));
  }
  regrow_job();
  assert_int_equal(report_of(from_array).digest, report_of(from_blocks).digest);
  fill_all(&own, 6);
  assert_ok(tess_restore(own.state, from_array, NULL));
  check_all(&own, 5);
}

static test_block add_whole(tess_state *state, const char *name, tess_shape shape, int64_t shift) {
  const test_block block = make_block(TESS_I32, shape, (tess_box){shape}, NULL);
  fill_block(&block, shift);
  assert_ok(add_block(state, name, &block));
  return block;
}

TEST(ranks_hold_different_names_beside_arrays_and_values) {
  int64_t step = 7;
  TESS_AUTO_FREE char *mine = tess_format("stage/%d", rank);
  TESS_AUTO_FREE char *next = tess_format("stage/%d", (rank + 1) % ranks);
  tess_state *state =
      state_of("x", patterned(TESS_F32, TESS_SHAPE(9, 4), 1, tess_sharding_split(ctx, 0)), NULL);
  assert_ok(tess_state_add_integer(state, "step", &step));
  add_whole(state, mine, TESS_SHAPE(3, 2 + rank), rank);
  assert_ok(tess_save(state, path_of("stages.h5"), NULL));
  assert_int_equal(report_of(path_of("stages.h5")).tensors, ranks + 2);

  tess_state *shifted = tess_state_create(ctx);
  const test_block block = add_whole(shifted, next, TESS_SHAPE(3, 2 + (rank + 1) % ranks), 99);
  assert_fails(
      tess_restore(shifted, path_of("stages.h5"), TESS_OPTIONS(tess_restore_options, .exact = 1)),
      TESS_ERROR_MISMATCH, "\"step\" is in the file");
  check_block(&block, 99);
  assert_ok(tess_restore(shifted, path_of("stages.h5"), NULL));
  check_block(&block, (rank + 1) % ranks);

  if (rank == ranks - 1) add_whole(shifted, "late", TESS_SHAPE(4), 0);
  assert_fails(tess_restore(shifted, path_of("stages.h5"), NULL), TESS_ERROR_MISMATCH,
               "\"late\" is missing");
  assert_ok(tess_save(shifted, path_of("stages.h5"), NULL));
  assert_array_holds(tess_load(ctx, path_of("stages.h5"), "late", tess_sharding_split(ctx, 0)), 0);
}

TEST(a_background_save_keeps_the_values_that_the_blocks_had_at_its_start) {
  uint64_t seed = 8;
  own_blocks own;
  draw_blocks(&own, TESS_F32, TESS_SHAPE(900, 1001), &seed);
  for (int64_t shift = 0; shift < 2; shift++) {
    fill_all(&own, shift);
    assert_ok(tess_save_begin(own.state, path_of("background.h5"), NULL));
    fill_all(&own, 50);
    assert_ok(tess_save_wait(own.state));
    assert_array_holds(tess_load(ctx, path_of("background.h5"), "w", tess_sharding_split(ctx, 0)),
                       shift);
  }
}

TEST(contiguous_blocks_of_whole_chunks_do_not_move) {
  const tess_shape shape = TESS_SHAPE(2 * ranks, MIB / 4);
  tess_state *state = tess_state_create(ctx);
  test_block rows[2];
  for (int i = 0; i < 2; i++) {
    rows[i] =
        make_block(TESS_F32, shape, (tess_box){TESS_SHAPE(1, MIB / 4), {i * ranks + rank}}, NULL);
    fill_block(&rows[i], 1);
    assert_ok(add_block(state, "w", &rows[i]));
  }
  const int64_t moves = counters_now().moves;
  assert_ok(tess_save(state, path_of("still.h5"), NULL));
  for (int i = 0; i < 2; i++) fill_block(&rows[i], 2);
  assert_ok(tess_restore(state, path_of("still.h5"), NULL));
  assert_int_equal(counters_now().moves, moves);
  for (int i = 0; i < 2; i++) check_block(&rows[i], 1);
}

TEST(a_plan_that_is_too_large_to_keep_is_made_again_each_time) {
  if (!on_cpu()) skip();
  enum { COLUMNS = 120000 };
  const tess_shape shape = TESS_SHAPE(2, COLUMNS);
  TESS_AUTO_FREE char *values = whole_values(TESS_F32, shape, 3);
  tess_state *state = tess_state_create(ctx);
  for (int64_t column = rank; column < COLUMNS; column += ranks) {
    assert_ok(tess_state_add_block(
        state, "w",
        TESS_OPTIONS(tess_block, TESS_F32, shape, TESS_SHAPE(2, 1), {0, column},
                     values + column * sizeof(float), (int64_t[]){COLUMNS, 1})));
  }
  for (int i = 0; i < 2; i++) assert_ok(tess_save(state, path_of("cyclic.h5"), NULL));
  assert_int_equal(total_over_ranks(state->save_schedule->rounds[0].plan == NULL), 1);
  assert_array_holds(tess_load(ctx, path_of("cyclic.h5"), "w", tess_sharding_split(ctx, 0)), 3);
}

TEST(blocks_that_do_not_do_fail_on_every_rank_and_leave_the_file_as_it_was) {
  const tess_shape shape = TESS_SHAPE(4, 4);
  tess_state *sound = tess_state_create(ctx);
  add_whole(sound, "w", shape, 1);
  assert_ok(tess_save(sound, path_of("refused.h5"), NULL));

  tess_state *gapped = tess_state_create(ctx);
  test_block block = make_block(TESS_I32, shape, (tess_box){TESS_SHAPE(3, 4)}, NULL);
  if (rank == ranks - 1) assert_ok(add_block(gapped, "w", &block));
  assert_refused(tess_save(gapped, path_of("refused.h5"), NULL) != TESS_OK, "\"w\"");
  assert_refused(tess_restore(gapped, path_of("refused.h5"), NULL) != TESS_OK, "\"w\"");

  tess_state *repeating = tess_state_create(ctx);
  block = make_block(TESS_I32, shape, (tess_box){shape}, NULL);
  block.strides[0] = 0;
  if (rank == ranks - 1) assert_ok(add_block(repeating, "w", &block));
  assert_refused(tess_restore(repeating, path_of("refused.h5"), NULL) != TESS_OK, "\"w\"");
  assert_array_holds(tess_load(ctx, path_of("refused.h5"), "w", tess_sharding_split(ctx, 0)), 1);
  assert_int_equal(count_files("refused*"), 1);
}

enum { HEIGHT = 203, WIDTH = 701, CODES = 8 };

/* The powers of two from 1 to 128, whose f8_e4m3 codes are 8 apart. */
static uint8_t code_at(int64_t index) { return (uint8_t)(0x38 + 8 * (index % 11 % CODES)); }
static float value_of_code_at(int64_t index) { return (float)(1 << index % 11 % CODES); }

/* A rank's band of two matrices, in column-major order. "z" is c128, aligned only as a double is.
 */
typedef struct band {
  tess_state *state;
  tess_box box;
  double *memory;
  void *codes;
} band;

static void clear_band(const band *self) {
  free(self->memory);
  free(self->codes);
}
#define AUTO_BAND __attribute__((cleanup(clear_band))) const band

static band band_along(int axis, tess_dtype dtype_of_codes) {
  const tess_shape whole = TESS_SHAPE(HEIGHT, WIDTH);
  tess_box box = {whole};
  box.origin[axis] = whole.dims[axis] * rank / ranks;
  box.shape.dims[axis] = whole.dims[axis] * (rank + 1) / ranks - box.origin[axis];
  const int64_t count = tess_shape_count(box.shape);
  const band made = {tess_state_create(ctx), box, TESS_NEW(double, 2 * count + 1),
                     TESS_NEW(float, count)};
  tess_block block = {sizeof block,
                      TESS_C128,
                      whole,
                      box.shape,
                      {box.origin[0], box.origin[1]},
                      made.memory + 1,
                      (int64_t[]){1, box.shape.dims[0]}};
  assert_ok(tess_state_add_block(made.state, "z", &block));
  block.dtype = dtype_of_codes;
  block.data = made.codes;
  assert_ok(tess_state_add_block(made.state, "q", &block));
  return made;
}

static int64_t index_in_whole(const band *self, int64_t place) {
  const int64_t rows = self->box.shape.dims[0];
  return (self->box.origin[0] + place % rows) * WIDTH + self->box.origin[1] + place / rows;
}

static void fill_band(const band *self) {
  for (int64_t i = 0; i < tess_shape_count(self->box.shape); i++) {
    const int64_t index = index_in_whole(self, i);
    self->memory[1 + 2 * i] = (double)index;
    self->memory[2 + 2 * i] = -0.5 - (double)index;
    ((uint8_t *)self->codes)[i] = code_at(index);
  }
}

static void check_band(const band *self, tess_dtype dtype_of_codes) {
  for (int64_t i = 0; i < tess_shape_count(self->box.shape); i++) {
    const int64_t index = index_in_whole(self, i);
    assert_true(self->memory[1 + 2 * i] == (double)index);
    assert_true(self->memory[2 + 2 * i] == -0.5 - (double)index);
    assert_true(dtype_of_codes == TESS_F32 ? ((float *)self->codes)[i] == value_of_code_at(index)
                                           : ((uint8_t *)self->codes)[i] == code_at(index));
  }
}

TEST(complex_and_fp8_blocks_restore_on_fewer_ranks_and_are_read_without_a_context) {
  TESS_AUTO_FREE char *path = tess_format("%s", path_of("bands.h5"));
  AUTO_BAND saved = band_along(1, TESS_F8_E4M3);
  fill_band(&saved);
  tess_bytes queue = {"a\0b", 3};
  if (rank == ranks - 1) assert_ok(tess_state_add_bytes(saved.state, "queue", &queue));
  assert_ok(tess_save(saved.state, path, NULL));

  if (shrink_job((ranks + 1) / 2)) {
    for (int casts = 0; casts < 2; casts++) {
      const tess_dtype dtype = casts ? TESS_F32 : TESS_F8_E4M3;
      AUTO_BAND restored = band_along(0, dtype);
      tess_bytes found = {0};
      assert_ok(tess_state_add_bytes(restored.state, "queue", &found));
      assert_ok(tess_restore(restored.state, path,
                             TESS_OPTIONS(tess_restore_options, .exact = 1, .cast = casts)));
      check_band(&restored, dtype);
      assert_int_equal(found.length, 3);
      assert_memory_equal(found.data, "a\0b", 3);
    }
  }
  regrow_job();

  AUTO_BAND read = band_along(0, TESS_F32);
  tess_file_box box = {sizeof box, .shape = &read.box.shape, .origin = read.box.origin,
                       .strides = (int64_t[]){1, read.box.shape.dims[0]}};
  tess_file *file = tess_file_open_local(path, NULL);
  assert_ok(tess_file_read_box(file, tess_file_find(file, "z"), &box, read.memory + 1));
  box.dtype = TESS_F32;
  assert_ok(tess_file_read_box(file, tess_file_find(file, "q"), &box, read.codes));
  tess_release(file);
  check_band(&read, TESS_F32);
}

TEST(complex_and_fp8_blocks_are_transferred_and_cast_both_ways) {
  AUTO_BAND columns = band_along(1, TESS_F8_E4M3);
  AUTO_BAND widened = band_along(0, TESS_F32);
  AUTO_BAND narrowed = band_along(1, TESS_F8_E4M3);
  const tess_transfer_options casts = {sizeof casts, .cast = 1};
  fill_band(&columns);
  assert_ok(tess_transfer_run(tess_transfer_create(columns.state, widened.state, &casts)));
  check_band(&widened, TESS_F32);
  assert_ok(tess_transfer_run(tess_transfer_create(widened.state, narrowed.state, &casts)));
  check_band(&narrowed, TESS_F8_E4M3);
}

SUITE_MAIN
