/* Making arrays and reading them: generated, from the host, and from a rank's own memory. */
#include <string.h>

#include "array/tiles.h"
#include "shard/draw.h"

TEST(every_dtype_holds_iota_and_a_constant) {
  tess_sharding *columns = tess_sharding_split(ctx, 1);
  for (tess_dtype dtype = TESS_I8; dtype <= TESS_F64; dtype++) {
    assert_iota(tess_iota(ctx, dtype, TESS_SHAPE(5, 7, 3), columns));
    assert_ramp(tess_full(ctx, dtype, TESS_SHAPE(5, 7), 9, columns), 0, 9);
    assert_ramp(tess_zeros(ctx, dtype, TESS_SHAPE(5, 7), columns), 0, 0);
  }
}

static tess_array *rows_stated_as(tess_shape shape, int64_t origin, const tess_sharding *sharding,
                                  bool wraps) {
  static int32_t rows[64];
  return tess_from_tile(ctx, TESS_I32, TESS_SHAPE(2 * ranks + 1, 2), rows, sharding,
                        TESS_OPTIONS(tess_tile_options, .shape = &shape,
                                     .origin = (int64_t[]){origin, 0}, .wrap = wraps));
}

/* A split gives the odd row to the first rank. */
TEST(a_stated_tile_that_is_not_the_shardings_is_refused_on_every_rank) {
  tess_sharding *split = tess_sharding_split(ctx, 0);
  const int64_t rows = 2 + (rank == 0), first = 2 * rank + (rank > 0);
  const bool last = rank == ranks - 1;
  for (int wraps = 0; wraps < 2; wraps++) {
    assert_made(rows_stated_as(TESS_SHAPE(rows, 2), first, split, wraps));
    assert_refused(!rows_stated_as(TESS_SHAPE(rows + last, 2), first, split, wraps),
                   "has the shape");
    assert_refused(!rows_stated_as(TESS_SHAPE(2 * rows), first, split, wraps), "has the shape");
    assert_refused(!rows_stated_as(TESS_SHAPE(rows, 2), first + last, split, wraps),
                   "has the origin");
    assert_refused(
        !rows_stated_as((tess_shape){.ndim = last ? 99 : 2, {rows, 2}}, first, split, wraps),
        "axes");
  }
  if (ranks == 1) return;
  assert_refused(!rows_stated_as(TESS_SHAPE(2 + last, 2), 2L * rank, split, true),
                 "gives rank 0 shape [3, 2] at [0, 0]");
  tess_sharding *alone = tess_sharding_single(ctx, 0);
  assert_made(
      rows_stated_as(rank == 0 ? TESS_SHAPE(2 * ranks + 1, 2) : TESS_SHAPE(0), 0, alone, true));
  assert_refused(!rows_stated_as(TESS_SHAPE(2 * ranks + 1, 2), 0, alone, true),
                 "gives rank 1 no tile");
}

TEST(random_values_do_not_follow_the_layout) {
  tess_array *(*const makers[])(tess_context *, tess_dtype, tess_shape, uint64_t,
                                const tess_sharding *) = {tess_random_uniform, tess_random_normal};
  const tess_shape shape = TESS_SHAPE(7, 5);
  uint64_t seed = 1;
  for (int i = 0; i < TESS_COUNT(makers); i++) {
    /* A replica is made as a job of one rank would make it. */
    TESS_AUTO_FREE float *alone =
        copy_of_tile(makers[i](ctx, TESS_F32, shape, 42, tess_sharding_replicated(ctx)));
    float values[7 * 5];
    for (int k = 0; k < 10; k++) {
      const tess_sharding *sharding =
          k < 2 ? tess_sharding_split(ctx, k) : draw_sharding(ctx, &seed, shape, DRAW_ANY).sharding;
      assert_ok(tess_to_host(makers[i](ctx, TESS_F32, shape, 42, sharding), values, sizeof values));
      assert_memory_equal(values, alone, sizeof values);
    }
    tess_array *other = makers[i](ctx, TESS_F32, shape, 43, tess_sharding_split(ctx, 0));
    assert_ok(tess_to_host(other, values, sizeof values));
    for (int k = 0; k < TESS_COUNT(values); k++) assert_true(values[k] != alone[k]);
  }
}

TEST(host_values_come_back_from_any_sharding_and_memory) {
  uint64_t seed = 2;
  for (int i = 0; i < 24; i++) {
    const tess_shape shape = draw_shape(&seed);
    const int64_t count = tess_shape_count(shape);
    const tess_sharding *sharding = tess_sharding_in_memory(
        draw_sharding(ctx, &seed, shape, DRAW_ANY).sharding, (tess_memory_kind)(i % 4));
    TESS_AUTO_FREE int32_t *values = TESS_NEW(int32_t, count);
    TESS_AUTO_FREE int32_t *back = TESS_NEW(int32_t, count);
    for (int64_t k = 0; k < count; k++) values[k] = (int32_t)k;
    tess_array *x = tess_from_host(ctx, TESS_I32, shape, values, sharding);
    assert_ok(tess_to_host(x, back, count * sizeof *back));
    assert_memory_equal(back, values, count * sizeof *back);
    assert_iota(x);
    assert_iota(tess_iota(ctx, TESS_I32, shape, sharding));
  }
}

TEST(arguments_that_make_no_array_are_refused) {
  tess_sharding *rows = tess_sharding_split(ctx, 0);
  const int64_t huge = INT64_C(1) << 40;
  assert_refused(!tess_zeros(ctx, TESS_F32, TESS_SHAPE(3, -1), rows), "-1");
  assert_refused(!tess_zeros(ctx, TESS_F32, TESS_SHAPE(huge, huge), rows), "1099511627776");
  assert_refused(!tess_zeros(ctx, TESS_F32, TESS_SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1), rows), "9");
  assert_refused(!tess_zeros(ctx, (tess_dtype)99, TESS_SHAPE(3), rows), "99");
  assert_refused(!tess_zeros(ctx, TESS_F32, TESS_SCALAR, rows), "does not fit shape []");
  assert_refused(!tess_random_normal(ctx, TESS_I32, TESS_SHAPE(3), 0, rows), "floats, not i32");
  assert_refused(!tess_from_host(ctx, TESS_F32, TESS_SHAPE(3), NULL, rows), "no values");
}

TEST(one_rank_with_no_room_for_a_result_does_not_strand_the_others) {
  tess_array *x = tess_iota(ctx, TESS_I32, TESS_SHAPE(4), tess_sharding_split(ctx, 0));
  int32_t values[4] = {0};
  const tess_status status = tess_to_host(x, values, rank == 0 ? 12 : 16);
  if (rank == 0) assert_refused(status, "i32 [4] takes 16 bytes, and 12 were given");
  assert_int_equal(values[3], rank == 0 ? 0 : 3);

  double value = 0;
  assert_refused(tess_item(x, &value), "one element, not shape [4]");
  assert_int_equal(tess_item(iota_terms(ctx, TESS_SCALAR), rank == 0 ? NULL : &value),
                   rank == 0 ? TESS_ERROR_ARGUMENT : TESS_OK);
}

TEST(a_write_to_a_shared_buffer_copies_it_first) {
  tess_array *x = tess_iota(ctx, TESS_F32, TESS_SHAPE(9, 4), tess_sharding_split(ctx, 0));
  tess_array *alias = tess_reshard(x, tess_sharding_split(ctx, 0));
  assert_ptr_equal(alias->data, x->data);
  tess_tile tile;
  assert_ok(tess_array_tile_mutable(alias, &tile));
  assert_iota(alias);
  fill_tile(alias, 7);
  assert_ptr_equal(alias->data, tile.data);
  assert_iota(x);
}

TEST(a_write_drops_what_was_prefetched_and_a_read_does_not) {
  tess_array *x = tess_iota(ctx, TESS_F32, TESS_SHAPE(9, 4), tess_sharding_split(ctx, 0));
  x->prefetched = tess_array_hold(tess_reshard_begin(x, tess_sharding_replicated(ctx)));
  assert_iota(x);
  assert_non_null(x->prefetched);
  assert_null(tess_array_alias(x)->prefetched);
  fill_tile(x, 1);
  assert_null(x->prefetched);
}

enum { ROWS = 2, COLUMNS = 3, PITCH = 5 };

/* Two rows of iota on each rank, in memory with ghost cells of -1 after each row. */
static tess_array *wrap_rows(float memory[ROWS][PITCH]) {
  for (int i = 0; i < ROWS * PITCH; i++) {
    const int row = i / PITCH, column = i % PITCH;
    memory[row][column] = column < COLUMNS ? (float)((ROWS * rank + row) * COLUMNS + column) : -1;
  }
  return tess_from_tile(
      ctx, TESS_F32, TESS_SHAPE(ROWS * ranks, COLUMNS), memory, tess_sharding_split(ctx, 0),
      TESS_OPTIONS(tess_tile_options, .strides = (int64_t[]){PITCH, 1}, .wrap = 1));
}

TEST(wrapped_memory_is_read_and_written_where_it_lies) {
  float memory[ROWS][PITCH];
  tess_array *x = wrap_rows(memory);
  tess_tile tile;
  assert_ok(tess_array_tile_mutable(x, &tile));
  assert_ptr_equal(tile.data, memory);
  assert_int_equal(tile.strides[0], PITCH);
  assert_ok(
      tess_reshard_into(x, tess_full(ctx, TESS_F32, x->shape, 8, tess_sharding_split(ctx, 1))));
  for (int i = 0; i < ROWS * PITCH; i++) {
    assert_close(memory[i / PITCH][i % PITCH], i % PITCH < COLUMNS ? 8 : -1, 0);
  }
}

TEST(a_reshard_of_wrapped_memory_is_a_copy_on_any_number_of_ranks) {
  float memory[ROWS][PITCH];
  tess_array *x = wrap_rows(memory);
  tess_array *columns = tess_reshard(x, tess_sharding_split(ctx, 1));
  tess_array *begun = tess_reshard_begin(x, tess_sharding_replicated(ctx));
  memset(memory, 0, sizeof memory);
  assert_iota(columns);
  assert_iota(begun);
  assert_ramp(x, 0, 0);
}

TEST(a_packed_copy_of_wrapped_memory_is_an_ordinary_array) {
  float memory[ROWS][PITCH];
  tess_array *packed = tess_array_contiguous(wrap_rows(memory));
  tess_array *alias = tess_array_alias(packed);
  fill_tile(packed, 0);
  assert_iota(alias);
}

TEST(a_tile_may_run_backwards) {
  float memory[3] = {3.0F * (float)rank + 2, 3.0F * (float)rank + 1, 3.0F * (float)rank};
  for (int wrap = 0; wrap < 2; wrap++) {
    tess_array *x = tess_from_tile(
        ctx, TESS_F32, TESS_SHAPE(3 * ranks), &memory[2], tess_sharding_split(ctx, 0),
        TESS_OPTIONS(tess_tile_options, .strides = (int64_t[]){-1}, .wrap = wrap));
    assert_iota(tess_reshard(x, tess_sharding_replicated(ctx)));
  }
}

TEST(one_bad_tile_fails_every_rank) {
  tess_sharding *rows = tess_sharding_split(ctx, 0);
  const tess_shape shape = TESS_SHAPE(ranks);
  const bool last = rank == ranks - 1;
  float memory[2] = {0};
  assert_refused(!tess_from_tile(ctx, TESS_F32, shape, last ? NULL : memory, rows, NULL),
                 "no data");
  assert_refused(!tess_from_tile(ctx, TESS_F32, shape, (char *)memory + last, rows, NULL),
                 "aligned to 4 bytes");
  if (ranks == 1) return;
  assert_refused(!tess_from_tile(ctx, TESS_F32, shape, memory, rows,
                                 TESS_OPTIONS(tess_tile_options, .wrap = last)),
                 "the ranks differ on `wrap`");
}

TEST(an_opaque_array_has_a_tile_and_no_index) {
  int64_t mine[DRAW_MAX_RANKS];
  for (int i = 0; i <= rank; i++) mine[i] = 10 * rank + i;
  tess_sharding *opaque = tess_sharding_opaque(ctx, NULL);
  tess_array *x = tess_from_tile(ctx, TESS_I64, TESS_SHAPE(rank + 1), mine, opaque, NULL);
  assert_ramp(x, 1, 10 * rank);
  assert_int_equal(x->count, rank + 1);
  assert_ramp(tess_full(ctx, TESS_F32, TESS_SHAPE(2), 4, opaque), 0, 4);

  assert_refused(!tess_reshard(x, tess_sharding_replicated(ctx)), "no global index");
  assert_refused(tess_to_host(x, mine, (rank + 1) * sizeof *mine), "no global index");
  assert_refused(tess_print(x, stdout), "no global index");
  assert_refused(!tess_iota(ctx, TESS_F32, TESS_SHAPE(2), opaque), "global index");
  tess_array *plain = tess_zeros(ctx, TESS_F32, TESS_SHAPE(2), tess_sharding_split(ctx, 0));
  assert_refused(!tess_reshard(plain, opaque), "opaque");
}

SUITE_MAIN
