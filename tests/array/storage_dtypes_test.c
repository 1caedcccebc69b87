/* The 8-bit floats and complex numbers, from the public API. Their casts' bits are in ../kernels.
 * Three rows on four ranks leave an empty tile, and 37 columns are uneven on any count. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/memory.h"
#include "io/files.h"

#define FOR_STORAGE(dtype) for (tess_dtype dtype = TESS_F8_E4M3; dtype <= TESS_C128; dtype++)

enum { ROWS = 3, COLUMNS = 37, ELEMENTS = ROWS * COLUMNS, SHARDINGS = 4 };
#define SHAPE TESS_SHAPE(ROWS, COLUMNS)

static tess_sharding *sharding(int which) {
  if (which < 2) return tess_sharding_split(ctx, which);
  return which == 2 ? tess_sharding_replicated(ctx) : tess_sharding_single(ctx, ranks - 1);
}

static char *bytes_of(tess_array *array) {
  assert_made(array);
  const int64_t bytes =
      tess_shape_count(tess_array_shape(array)) * tess_dtype_size(tess_array_dtype(array));
  char *values = TESS_NEW(char, bytes);
  assert_ok(tess_to_host(array, values, (size_t)bytes));
  return values;
}

/* Element i of the array has the bits of element place(i) of the pattern with seed 1. */
static void assert_rearranged(tess_array *array, int64_t (*place)(int64_t i)) {
  TESS_AUTO_FREE char *values = bytes_of(array);
  const int64_t size = tess_dtype_size(tess_array_dtype(array));
  TESS_AUTO_FREE char *pattern = pattern_of(tess_array_dtype(array), ELEMENTS, 1);
  for (int64_t i = 0; i < tess_shape_count(tess_array_shape(array)); i++) {
    assert_memory_equal(values + i * size, pattern + place(i) * size, size);
  }
}

static int64_t transposed(int64_t i) { return i % ROWS * COLUMNS + i / ROWS; }
static int64_t twice(int64_t i) { return i % ELEMENTS; }
static int64_t every_ninth_column(int64_t i) { return i / 5 * COLUMNS + i % 5 * 9; }
static int64_t own_or_first_row(int64_t i) { return i % 2 ? i : i % COLUMNS; }

TEST(any_bits_survive_every_move) {
  FOR_STORAGE(dtype) {
    for (int from = 0; from < SHARDINGS; from++) {
      tess_array *x = patterned(dtype, SHAPE, 1, sharding(from));
      for (int to = 0; to < SHARDINGS; to++) assert_patterned(tess_reshard(x, sharding(to)), 1);
    }
    tess_array *even = patterned(dtype, TESS_SHAPE(ranks, 2 * ranks), 2, sharding(0));
    assert_patterned(tess_reshard(even, sharding(1)), 2);
  }
}

TEST(views_where_and_concatenate_keep_the_bits) {
  bool odd[ELEMENTS];
  for (int i = 0; i < ELEMENTS; i++) odd[i] = i % 2;
  FOR_STORAGE(dtype) {
    for (int axis = 0; axis < 2; axis++) {
      tess_array *x = patterned(dtype, SHAPE, 1, sharding(axis));
      assert_rearranged(tess_reshape(tess_permute(x, TESS_AXES(1, 0)), TESS_SHAPE(ELEMENTS)),
                        transposed);
      assert_rearranged(tess_slice(x, 1, 0, COLUMNS, 9), every_ninth_column);
      assert_rearranged(tess_concatenate((tess_array *[]){x, x}, 2, 0), twice);
      assert_rearranged(tess_broadcast_to(x, TESS_SHAPE(2, ROWS, COLUMNS)), twice);
      tess_array *condition = tess_from_host(ctx, TESS_BOOL, SHAPE, odd, sharding(axis));
      assert_rearranged(tess_where(condition, x, tess_slice(x, 0, 0, 1, 1)), own_or_first_row);
    }
  }
}

/* A sum quiets a signalling NaN, in a complex number as in any float, so the parts here are finite.
 */
TEST(take_picks_across_tiles_and_gives_nan_for_a_bad_index) {
  const int64_t wanted[] = {0, 9, 18, 27, -1}, bad = COLUMNS;
  tess_array *indices = tess_from_host(ctx, TESS_I64, TESS_SHAPE(5), wanted, sharding(2));
  tess_array *outside = tess_from_host(ctx, TESS_I64, TESS_SCALAR, &bad, sharding(2));
  double parts[2 * ELEMENTS];
  for (int i = 0; i < 2 * ELEMENTS; i++) parts[i] = -(double)(i % 7) * i;
  FOR_STORAGE(dtype) {
    for (int axis = 0; axis < 2; axis++) {
      tess_array *x =
          dtype < TESS_C64
              ? patterned(dtype, SHAPE, 1, sharding(axis))
              : tess_cast(tess_from_host(ctx, TESS_C128, SHAPE, parts, sharding(axis)), dtype);
      TESS_AUTO_FREE char *all = bytes_of(x);
      TESS_AUTO_FREE char *picked = bytes_of(tess_take(x, indices, 1));
      const int64_t size = tess_dtype_size(dtype);
      for (int64_t i = 0; i < (int64_t)ROWS * COUNT(wanted); i++) {
        assert_memory_equal(picked + i * size, all + every_ninth_column(i) * size, size);
      }
      double missing[ROWS];
      assert_ok(
          tess_to_host(tess_cast(tess_take(x, outside, 1), TESS_F64), missing, sizeof missing));
      for (int row = 0; row < ROWS; row++) assert_true(isnan(missing[row]));
    }
  }
}

TEST(complex_memory_need_only_be_aligned_to_its_parts) {
  for (tess_dtype dtype = TESS_C64; dtype <= TESS_C128; dtype++) {
    const int64_t size = tess_dtype_size(dtype);
    TESS_AUTO_FREE char *pattern = pattern_of(dtype, ELEMENTS, 1);
    TESS_AUTO_FREE char *memory = tess_allocate(ELEMENTS + 1, size);
    memcpy(memory + size / 2, pattern, ELEMENTS * size);
    const tess_scope scope = tess_scope_open(ctx);
    const tess_tile_options options = {sizeof options, (int64_t[]){1, COLUMNS}, .wrap = true};
    const tess_shape turned = TESS_SHAPE(COLUMNS, ROWS);
    tess_array *x = tess_from_tile(ctx, dtype, turned, memory + size / 2, sharding(3), &options);
    assert_rearranged(tess_reshard(x, sharding(0)), transposed);
    tess_array *always = tess_full(ctx, TESS_BOOL, turned, 1, sharding(3));
    assert_rearranged(tess_where(always, x, x), transposed);
    assert_rearranged(tess_reshape(x, TESS_SHAPE(ELEMENTS)), transposed);
    assert_refused(!tess_from_tile(ctx, dtype, turned, memory + size / 4, sharding(2), &options),
                   dtype == TESS_C64 ? "aligned to 4 bytes" : "aligned to 8 bytes");
    tess_scope_close(scope);
  }
}

TEST(arithmetic_and_pending_reductions_are_refused_by_name) {
  tess_mesh *mesh = tess_mesh_create(ctx, "x=-1");
  tess_sharding *partial = tess_sharding_named(mesh, "_,_ partial(x)");
  assert_made(partial);
  FOR_STORAGE(dtype) {
    const char *name = tess_dtype_name(dtype);
    assert_int_equal(tess_dtype_parse(name), dtype);
    tess_array *x = tess_zeros(ctx, dtype, TESS_SHAPE(4, 4), sharding(0));
    assert_refused(!tess_neg(x), name);
    assert_refused(!tess_add(x, x), name);
    assert_refused(!tess_mul_scalar(x, 2), name);
    assert_refused(!tess_clip(x, 0, 1), name);
    assert_refused(!tess_equal(x, x), name);
    assert_refused(!tess_is_nan(x), name);
    assert_refused(!tess_sum(x, TESS_ALL_AXES), name);
    assert_refused(!tess_argmax(x, 0), name);
    assert_refused(!tess_matmul(x, x), name);
    assert_refused(tess_track(x) != TESS_OK, name);
    assert_refused(!tess_random_normal(ctx, dtype, SHAPE, 1, sharding(0)), name);
    assert_refused(!tess_reshard(x, partial), name);
    assert_refused(!tess_zeros(ctx, dtype, SHAPE, partial), name);
  }
  tess_array *terms = tess_full(ctx, TESS_F32, TESS_SHAPE(1, 1), 3, partial);
  assert_true(item_of(tess_cast(terms, TESS_F8_E4M3)) == 3);
  assert_refused(tess_item(tess_cast(terms, TESS_C128), &(double){0}) != TESS_OK, "c128");
}

static void assert_prints(tess_array *array, const char *start) {
  TESS_AUTO_FREE char *text = NULL;
  size_t length = 0;
  FILE *stream = open_memstream(&text, &length);
  assert_ok(tess_print(array, stream));
  fclose(stream);
  CHECK(rank != 0 || strncmp(text, start, strlen(start)) == 0, "it printed %s", text);
}

TEST(values_print_as_numbers) {
  const tess_shape two = TESS_SHAPE(2);
  assert_prints(tess_from_host(ctx, TESS_F8_E4M3, two, (uint8_t[]){0x7e, 0xff}, sharding(0)),
                "[448.0000, nan]  Array[2] f8_e4m3 on");
  assert_prints(tess_from_host(ctx, TESS_C64, two, (float[]){1, -2, -0.5F, -NAN}, sharding(0)),
                "[1.0000-2.0000j, -0.5000+nanj]  Array[2] c64 on");
  assert_prints(tess_from_host(ctx, TESS_C128, two, (double[]){1, 2, 3, 4e9}, sharding(0)),
                "[1.0000e+00+2.0000e+00j, 3.0000e+00+4.0000e+09j]  Array[2] c128 on");
}

TEST(files_keep_the_bits_of_many_chunks) {
  const tess_shape shape = TESS_SHAPE(ROWS, 50021);
  const char *const names[] = {"storage.h5", "storage.safetensors", "storage.npy"};
  FOR_STORAGE(dtype) {
    tess_state *state = state_of("array", patterned(dtype, shape, 3, sharding(1)), NULL);
    for (int i = 0; i < COUNT(names); i++) {
      const tess_status status = tess_save(state, path_of(names[i]), NULL);
      if (i == 1 ? dtype == TESS_C128 : i == 2 && dtype < TESS_C64) {
        assert_fails(status, TESS_ERROR_UNSUPPORTED, tess_dtype_name(dtype));
        continue;
      }
      assert_ok(status);
      tess_array *loaded = tess_load(ctx, path_of(names[i]), "array", sharding(0));
      assert_patterned(loaded, 3);
      assert_int_equal(tess_array_dtype(loaded), dtype);
    }
  }
}

TEST(mpi_io_writes_the_same_bits) {
  if (!has_mpi) skip();
  FOR_STORAGE(dtype) {
    assert_ok(tess_save(state_of("x", patterned(dtype, SHAPE, 4, sharding(1)), NULL),
                        path_of("mpio.h5"), TESS_OPTIONS(tess_save_options, .engine = "mpio")));
    assert_patterned(tess_load(ctx, path_of("mpio.h5"), "x", sharding(0)), 4);
  }
}

/* A chunk of 8-bit floats is 16 MiB of c128. E8M0 has the nearest power of two, and ties go up. */
TEST(a_save_and_a_restore_cast_between_the_narrowest_and_the_widest) {
  enum { COUNTED = (1 << 20) + 77 };
  const char *path = path_of("casts.h5");
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add_with(state, "x",
                                tess_iota(ctx, TESS_C128, TESS_SHAPE(COUNTED), sharding(0)),
                                TESS_OPTIONS(tess_entry_options, .dtype = TESS_F8_E8M0)));
  assert_ok(tess_save(state, path, NULL));
  tess_array *target = tess_full(ctx, TESS_C128, TESS_SHAPE(COUNTED), NAN, sharding(0));
  assert_fails(tess_restore(state_of("x", target, NULL), path, NULL), TESS_ERROR_MISMATCH,
               "f8_e8m0");
  assert_ok(tess_restore(state_of("x", target, NULL), path,
                         TESS_OPTIONS(tess_restore_options, .cast = true)));
  TESS_AUTO_FREE double *parts = (double *)bytes_of(target);
  for (int64_t i = 1, power = 1; i < COUNTED; i++) {
    if (2 * i >= 3 * power) power *= 2;
    CHECK(parts[2 * i] == (double)power && parts[2 * i + 1] == 0, "element %lld", (long long)i);
  }
}

SUITE_MAIN
