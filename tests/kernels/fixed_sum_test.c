/* Sums in fixed point. */
#include "kernels/buffers.h"

enum { BITS = 40 };

static buffer *zeros(int64_t count) { return new_copy(new_input(TESS_I64, count, 0, 0)); }

static const buffer *sum_of(const buffer *source, tess_lanes lanes, bool squares) {
  const int64_t results = lanes.outer * lanes.inner;
  const buffer *result = new_output(tess_dtype_widened(source->dtype), results);
  tess_fixed_sum call = {.squares = squares,
                         .bits = BITS,
                         .dtype = source->dtype,
                         .lanes = lanes,
                         .source = source->data,
                         .exponents = zeros(results)->data,
                         .digits = zeros(results * TESS_FIXED_DIGIT_COUNT)->data,
                         .result = result->data};
  for (call.pass = TESS_FIXED_EXPONENTS; call.pass <= TESS_FIXED_RESULT; call.pass++) {
    RUN(fixed_sum, &call);
  }
  return result;
}

/* The same lanes, backwards and with the other of their two layouts, must give the same bits. */
static void check_sums(const buffer *source, tess_lanes lanes, bool squares) {
  name_case("extent %lld of %s, squares %d", (long long)lanes.extent,
            tess_dtype_name(source->dtype), squares);
  const buffer *result = sum_of(source, lanes, squares);
  buffer *turned = new_copy(source);
  for (int64_t lane = 0; lane < result->count; lane++) {
    exact sum = 0, size = 0;
    for (int64_t i = 0; i < lanes.extent; i++) {
      const int64_t row = lane / lanes.inner * lanes.extent + i;
      const exact x = get(source, row * lanes.inner + lane % lanes.inner);
      set(turned, (lane + 1) * lanes.extent - 1 - i, x);
      sum += squares ? x * x : x;
      size += squares ? x * x : fabsl(x);
    }
    assert_element_near(result, lane, sum, size * roundings(TESS_F64, 2));
  }
  const buffer *again = sum_of(turned, (tess_lanes){result->count, lanes.extent, 1}, squares);
  for (int64_t lane = 0; lane < result->count; lane++) {
    assert_element(again, lane, get(result, lane));
  }
}

TEST(fixed_sum_is_accurate_and_ignores_the_order) {
  const tess_lanes shapes[] = {{1, 1, 1}, {0, 3, 2},    {2, 0, 3},  {3, 0, 1},
                               {5, 7, 1}, {2, 3001, 1}, {2, 70, 3}, {1, 3, 1031}};
  FOR_FLOATS(dtype) {
    for (int i = 0; i < COUNT(shapes); i++) {
      const tess_lanes lanes = shapes[i];
      buffer *source = new_input(dtype, lanes.outer * lanes.extent * lanes.inner, -3, 5);
      for (int specials = 0; specials <= 1; specials++) {
        if (specials) sprinkle_specials(source, lanes.extent + 1);
        check_sums(source, lanes, false);
        check_sums(source, lanes, true);
      }
      release_buffers();
    }
  }
}

TEST(fixed_sum_reaches_both_ends_of_the_range) {
  const exact cases[][4] = {{0x1p70L, 3, -0x1p70L, 3},
                            {-1, 0x1p-60L, 1, 0x1p-60L},
                            {0x1.8p1023L, 0x1.8p1023L, -0x1.8p1023L, 0x1.8p1023L},
                            {0x1p1023L, 0x1p1023L, 0, INFINITY},
                            {0x1p-1074L, 0x1p-1074L, -0x3p-1074L, -0x1p-1074L},
                            {INFINITY, 1, -INFINITY, NAN},
                            {-INFINITY, 0x1p1023L, 0x1p1023L, -INFINITY}};
  for (int i = 0; i < COUNT(cases); i++) {
    buffer *source = new_input(TESS_F64, 3, 0, 0);
    for (int term = 0; term < 3; term++) set(source, term, cases[i][term]);
    name_case("case %d", i);
    assert_element(sum_of(source, (tess_lanes){1, 3, 1}, false), 0, cases[i][3]);
    release_buffers();
  }
}
