/* Shapes and layouts. */
#include "core/layout.h"

#include "core/shape.h"
#include "harness/check.h"

/* The offset of the element that is `flat` places into the layout's row-major order. */
static int64_t offset_of(const tess_layout *layout, int64_t flat) {
  int64_t index[TESS_MAX_DIMS];
  for (int axis = layout->shape.ndim - 1; axis >= 0; axis--) {
    index[axis] = flat % layout->shape.dims[axis];
    flat /= layout->shape.dims[axis];
  }
  return tess_layout_offset(layout, index);
}

static void assert_strides(tess_layout layout, tess_shape expected) {
  assert_true(tess_shape_equal(tess_shape_of(layout.shape.ndim, layout.strides), expected));
}

TEST(strides_follow_from_shapes) {
  const tess_layout dense = tess_layout_row_major(TESS_SHAPE(2, 3, 4));
  assert_strides(dense, TESS_SHAPE(12, 4, 1));
  assert_strides(tess_layout_permute(&dense, (int[]){2, 0, 1}), TESS_SHAPE(1, 12, 4));
  assert_strides(tess_layout_reduce(dense.shape, 1U << 1), TESS_SHAPE(4, 0, 1));
  const tess_layout column = tess_layout_row_major(TESS_SHAPE(3, 1));
  assert_strides(tess_layout_broadcast(&column, dense.shape), TESS_SHAPE(0, 1, 0));
}

TEST(a_reshape_keeps_the_order_or_asks_for_a_copy) {
  const tess_shape shapes[] = {TESS_SHAPE(24),         TESS_SHAPE(4, 6),    TESS_SHAPE(6, 4),
                               TESS_SHAPE(2, 1, 3, 4), TESS_SHAPE(4, 2, 3), TESS_SHAPE(2, 2, 6, 1)};
  const tess_layout dense = tess_layout_row_major(TESS_SHAPE(2, 3, 4));
  const tess_layout turned = tess_layout_permute(&dense, (int[]){2, 0, 1});
  const bool is_view[] = {false, true, false, false, true, true};
  for (int i = 0; i < 6; i++) {
    tess_layout result;
    assert_int_equal(tess_layout_reshape(&turned, shapes[i], &result), is_view[i]);
    for (int64_t flat = 0; is_view[i] && flat < 24; flat++) {
      assert_int_equal(offset_of(&result, flat), offset_of(&turned, flat));
    }
  }
}

TEST(coalescing_merges_only_what_every_operand_allows) {
  tess_shape shape = TESS_SHAPE(2, 1, 3, 4);
  int64_t dense[] = {12, 12, 4, 1};
  int64_t repeated[] = {0, 0, 4, 1};
  tess_layout_coalesce(&shape, (int64_t *[]){dense, repeated}, 2);
  assert_true(tess_shape_equal(shape, TESS_SHAPE(2, 12)));
  assert_true(dense[0] == 12 && dense[1] == 1 && repeated[0] == 0 && repeated[1] == 1);
}

TEST(bad_shapes_are_refused_with_their_numbers) {
  assert_refused(tess_shape_check(TESS_SHAPE(1, 1, 1, 1, 1, 1, 1, 1, 1)), "0 to 8 axes, not 9");
  assert_refused(tess_shape_check(TESS_SHAPE(2, -3)), "[2, -3] has a negative extent");
  assert_refused(tess_shape_check(TESS_SHAPE(0, INT64_MAX, 4)), "overflows");
  tess_shape both;
  assert_refused(tess_shape_broadcast(TESS_SHAPE(2, 3), TESS_SHAPE(4), &both), "3 meets 4");
}

UNIT_MAIN
