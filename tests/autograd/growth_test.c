/* Many small uses of one large array: each adds to the gradient in place, so the backward pass
 * costs the sum of their sizes. Making an array of the whole size for each would show in the peak.
 */
#include <string.h>

#include "ops/directed.h"

enum { ROWS = 96, COLUMNS = 1024, USES = 40 };

static tess_array *row_by_slice(tess_array *x, int64_t row) {
  return tess_slice(x, 0, row, row + 1, 1);
}

static tess_array *rows_backwards(tess_array *x, int64_t row) {
  return tess_slice(tess_slice(x, 0, row + 1, row - 1, -1), 0, 1, 2, 1);
}

static tess_array *row_by_take(tess_array *x, int64_t row) {
  return tess_take(x, tess_full(ctx, TESS_I64, TESS_SHAPE(1), (double)row, spec("")), 0);
}

/* Use i takes row 1 + i % 7 and scales it by i, after one pass that gives every element 6. */
static void check_uses(tess_array *(*row_of)(tess_array *, int64_t), const char *spec_text,
                       const char *factor_spec) {
  tess_array *x = tracked(tess_zeros(ctx, TESS_F32, TESS_SHAPE(ROWS, COLUMNS), spec(spec_text)));
  tess_array *factor = tess_full(ctx, TESS_F32, TESS_SHAPE(6, 1, 1), 1, spec(factor_spec));
  assert_ok(tess_backward(total(tess_mul(x, factor))));
  const serial expected = serial_zeros(TESS_F32, TESS_SHAPE(ROWS, COLUMNS));
  for (int64_t i = 0; i < expected.count; i++) expected.values[i] = 6;

  const tess_scope scope = tess_scope_open(ctx);
  tess_array *loss = tess_zeros(ctx, TESS_F32, TESS_SCALAR, spec(""));
  for (int use = 0; use < USES; use++) {
    const int64_t row = 1 + use % 7;
    loss = tess_add(loss, total(tess_mul_scalar(row_of(x, row), use)));
    for (int64_t i = 0; i < COLUMNS; i++) expected.values[row * COLUMNS + i] += use;
  }
  tess_scope_yield(scope, loss);
  assert_ok(tess_reset_peak(ctx));
  const int64_t live = counters_now().live_bytes;
  assert_ok(tess_backward(loss));
  const int64_t rows = (counters_now().peak_bytes - live) / (COLUMNS * (int64_t)sizeof(float));
  EXPECT(rows < ROWS / 8, "in \"%s\" the pass took the memory of %d rows", spec_text, (int)rows);
  expect_values(tess_grad(x), &expected, 0);
}

/* With a split factor, the gradient so far is a pending sum, to which only one rank may add. */
MESH_TEST(slices_and_takes_add_to_the_gradient_in_place) {
  tess_array *(*const ways[])(tess_array *, int64_t) = {row_by_slice, rows_backwards, row_by_take};
  for (int i = 0; i < COUNT(ways); i++) {
    check_uses(ways[i], "", "");
    check_uses(ways[i], "", "x");
    check_uses(ways[i], "x,y", "");
    check_uses(ways[i], "y", "x");
  }
}

MESH_TEST(adding_in_place_leaves_a_gradient_that_was_read_as_it_is) {
  tess_array *x = tracked(VECTOR(TESS_F64, 1, 2, 3));
  assert_ok(tess_backward(total(row_by_slice(x, 0))));
  tess_array *first = tess_grad(x);
  assert_ok(tess_backward(total(row_by_slice(x, 2))));
  tess_array *second = tess_grad(x);
  assert_ok(tess_backward(total(row_by_take(x, 0))));
  EXPECT_VALUES(first, 1, 0, 0);
  EXPECT_VALUES(second, 1, 0, 1);
  EXPECT_VALUES(tess_grad(x), 2, 0, 1);
}

MESH_TEST(a_slice_of_wrapped_memory_copies_only_the_slice) {
  static float values[ROWS][COLUMNS];
  tess_array *wrapped = tess_from_tile(ctx, TESS_F32, TESS_SHAPE(ROWS, COLUMNS), values, spec(""),
                                       TESS_OPTIONS(tess_tile_options, .wrap = 1));
  values[5][0] = 7;
  const int64_t live = counters_now().live_bytes;
  tess_array *row = row_by_slice(wrapped, 5);
  tess_setup setup = {.size = sizeof setup};
  assert_ok(tess_read_setup(ctx, &setup));
  /* A GPU has to fetch the host's memory first. */
  if (!strcmp(setup.device, "cpu")) {
    assert_true(counters_now().live_bytes - live < 2 * (int64_t)sizeof values[0]);
  }
  values[5][0] = 9;
  EXPECT_VALUES(total(row), 7);
}
