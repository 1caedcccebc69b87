/* Printing, to the byte. */
#include <math.h>
#include <string.h>

#include "array/tiles.h"

/* The first rank writes `values`, two spaces and the summary that begins with `kind`. */
static void expect_printed(tess_array *array, const char *values, const char *kind) {
  assert_made(array);
  TESS_AUTO_FREE char *expected =
      tess_format("%s  %s on %s, %s\n", values, kind, on_cpu() ? "cpu" : "cuda",
                  tess_sharding_text(tess_array_sharding(array)));
  TESS_AUTO_FREE char *text = NULL;
  size_t length = 0;
  FILE *stream = open_memstream(&text, &length);
  assert_ok(tess_print(array, stream));
  fclose(stream);
  assert_string_equal(text, rank == 0 ? expected : "");
}

static tess_array *iota(tess_dtype dtype, tess_shape shape) {
  return tess_iota(ctx, dtype, shape, tess_sharding_split(ctx, shape.ndim - 1));
}

TEST(a_matrix_prints_a_row_to_a_line) {
  expect_printed(iota(TESS_F32, TESS_SHAPE(2, 10)),
                 "[\n"
                 "  [0.0000, 1.0000, 2.0000, ..., 7.0000, 8.0000, 9.0000]\n"
                 "  [10.0000, 11.0000, 12.0000, ..., 17.0000, 18.0000, 19.0000]\n"
                 "]",
                 "Array[2, 10] f32");
}

TEST(a_matrix_prints_at_most_six_rows) {
  expect_printed(iota(TESS_I8, TESS_SHAPE(6, 1)), "[\n  [0]\n  [1]\n  [2]\n  [3]\n  [4]\n  [5]\n]",
                 "Array[6, 1] i8");
  expect_printed(iota(TESS_I8, TESS_SHAPE(9, 1)),
                 "[\n  [0]\n  [1]\n  [2]\n  [3]\n  [4]\n  [5]\n  ... 3 more rows\n]",
                 "Array[9, 1] i8");
}

TEST(any_other_array_prints_as_one_run) {
  expect_printed(iota(TESS_I32, TESS_SHAPE(7)), "[0, 1, 2, 3, 4, 5, 6]", "Array[7] i32");
  expect_printed(iota(TESS_I32, TESS_SHAPE(8)), "[0, 1, 2, ..., 5, 6, 7]", "Array[8] i32");
  expect_printed(iota(TESS_U16, TESS_SHAPE(3, 4, 2)), "[0, 1, 2, ..., 21, 22, 23]",
                 "Array[3, 4, 2] u16");
  expect_printed(iota(TESS_F64, TESS_SHAPE(0)), "[]", "Array[0] f64");
  expect_printed(tess_full(ctx, TESS_BF16, TESS_SCALAR, 2.5, tess_sharding_single(ctx, ranks - 1)),
                 "[2.5000]", "Array[] bf16");
}

TEST(extreme_values_print_as_they_are) {
  tess_sharding *away =
      tess_sharding_in_memory(tess_sharding_split(ctx, 0), TESS_MEMORY_UNPINNED_HOST);
  const tess_shape three = TESS_SHAPE(3);
  expect_printed(tess_from_host(ctx, TESS_F32, three, (float[]){-NAN, -INFINITY, -0.00006F}, away),
                 "[nan, -inf, -6.0000e-05]", "Array[3] f32");
  expect_printed(tess_from_host(ctx, TESS_U64, three, (uint64_t[]){UINT64_MAX, 0, 1}, away),
                 "[18446744073709551615, 0, 1]", "Array[3] u64");
  expect_printed(tess_from_host(ctx, TESS_BOOL, three, (bool[]){true, false, true}, away),
                 "[true, false, true]", "Array[3] bool");
}

static void expect_pair(double first, double second, const char *values) {
  expect_printed(tess_from_host(ctx, TESS_F64, TESS_SHAPE(2), (double[]){first, second},
                                tess_sharding_split(ctx, 0)),
                 values, "Array[2] f64");
}

/* Each pair has the notation that NumPy gives it. */
TEST(floats_print_in_scientific_notation_where_numpy_would) {
  expect_pair(1.6e-19, 0, "[1.6000e-19, 0.0000e+00]");
  expect_pair(1e-4, 0, "[0.0001, 0.0000]");
  expect_pair(9.9e-5, NAN, "[9.9000e-05, nan]");
  expect_pair(99999999, INFINITY, "[99999999.0000, inf]");
  expect_pair(-1e8, -1e8, "[-1.0000e+08, -1.0000e+08]");
  expect_pair(1, 1000, "[1.0000, 1000.0000]");
  expect_pair(1, -1001, "[1.0000e+00, -1.0010e+03]");
  expect_pair(5e-324, 1e300, "[4.9407e-324, 1.0000e+300]");
  expect_pair(0, 0, "[0.0000, 0.0000]");
}

TEST(only_the_values_that_are_shown_are_fetched) {
  tess_array *terms = iota_terms(ctx, TESS_SHAPE(1000));
  TESS_AUTO_FREE char *values =
      tess_format("[0.0000, %d.0000, %d.0000, ..., %d.0000, %d.0000, %d.0000]", ranks, 2 * ranks,
                  997 * ranks, 998 * ranks, 999 * ranks);
  const int64_t before = counters_now().sent_bytes;
  expect_printed(terms, values, "Array[1000] f32");
  assert_in_range(counters_now().sent_bytes - before, 0, 6 * sizeof(float));
}

TEST(the_summary_says_when_gradients_flow) {
  tess_array *x = iota(TESS_F32, TESS_SHAPE(5, 10));
  assert_ok(tess_track(x));
  char text[256] = "";
  FILE *stream = fmemopen(text, sizeof text, "w");
  assert_ok(tess_print_summary(x, stream));
  fclose(stream);
  TESS_AUTO_FREE char *expected = tess_format(
      "Array[5, 10] f32 on %s, named(ranks=%d; _,ranks), tracked\n", ctx->device->name, ranks);
  assert_string_equal(text, rank == 0 ? expected : "");
}

TEST(a_stream_that_fails_fails_every_rank) {
  FILE *full = fopen("/dev/full", "w");
  assert_refused(tess_print(iota(TESS_F32, TESS_SHAPE(4)), full), "No space left on device");
  fclose(full);
  assert_refused(tess_print(iota(TESS_F32, TESS_SHAPE(4)), NULL), "no stream");
}
