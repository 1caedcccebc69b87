/* Casts of the storage dtypes. The 8-bit floats' values come from their definitions (the OCP's FP8
 * and MX specifications, and ONNX's page on the FNUZ kinds), and rounding from a search of those.
 */
#include <string.h>

#include "kernels/buffers.h"

#define FOR_FLOAT8(dtype) for (tess_dtype dtype = TESS_F8_E4M3; dtype <= TESS_F8_E8M0; dtype++)

static bool is_fnuz(tess_dtype dtype) {
  return dtype == TESS_F8_E4M3FNUZ || dtype == TESS_F8_E5M2FNUZ;
}

/* What the code of a positive number would stand for, if none were kept for NaN or infinity. */
static exact unbounded_value(tess_dtype dtype, int code) {
  if (dtype == TESS_F8_E8M0) return ldexpl(1, code - 127);
  const int steps = dtype == TESS_F8_E4M3 || dtype == TESS_F8_E4M3FNUZ ? 8 : 4;
  const int bias = (steps == 8 ? 7 : 15) + is_fnuz(dtype), exponent = code / steps;
  const exact fraction = (exact)(code % steps) / steps;
  return exponent ? ldexpl(1 + fraction, exponent - bias) : ldexpl(fraction, 1 - bias);
}

static int finite_codes(tess_dtype dtype) {
  if (dtype == TESS_F8_E8M0) return 255;
  return dtype == TESS_F8_E4M3 ? 127 : dtype == TESS_F8_E5M2 ? 124 : 128;
}

static exact value_of(tess_dtype dtype, int code) {
  if (dtype != TESS_F8_E8M0 && code >= 128) {
    return is_fnuz(dtype) && code == 128 ? NAN : -value_of(dtype, code - 128);
  }
  if (code < finite_codes(dtype)) return unbounded_value(dtype, code);
  return dtype == TESS_F8_E5M2 && code == 124 ? INFINITY : NAN;
}

static exact nearest(tess_dtype dtype, exact x) {
  if (isnan(x) || (dtype == TESS_F8_E8M0 && x < 0)) return NAN;
  int code = 0;
  for (int past = finite_codes(dtype); code < past;) {
    const int middle = (code + past) / 2;
    const exact tie = (unbounded_value(dtype, middle) + unbounded_value(dtype, middle + 1)) / 2;
    if (fabsl(x) > tie || (fabsl(x) == tie && (middle % 2 || dtype == TESS_F8_E8M0))) {
      code = middle + 1;
    } else {
      past = middle;
    }
  }
  const exact size = value_of(dtype, code);
  return dtype == TESS_F8_E8M0 || (is_fnuz(dtype) && code == 0) ? size : copysignl(size, x);
}

/* Part 0 is the real one. */
static exact part_of(const buffer *in, int64_t i, int part) {
  const tess_dtype dtype = tess_dtype_part(in->dtype);
  if (part == 1 && dtype == in->dtype) return 0;
  const uint8_t *bytes = host_at(in, i);
  if (tess_dtype_is_float8(dtype)) return value_of(dtype, *bytes);
  return decode(dtype, bytes + part * tess_dtype_size(dtype));
}

static void assert_part(const buffer *in, int64_t i, int part, exact value) {
  const tess_dtype dtype = tess_dtype_part(in->dtype);
  const exact wanted = tess_dtype_is_float8(dtype) ? nearest(dtype, value) : rounded(dtype, value);
  CHECK(is_same(part_of(in, i, part), wanted), "%La became %La in part %d of %s, not %La", value,
        part_of(in, i, part), part, tess_dtype_name(in->dtype), wanted);
}

static void check_cast(tess_dtype to, const buffer *source, const view *layout) {
  const buffer *result = new_output(to, tess_shape_count(layout->shape));
  RUN(convert,
      &(tess_convert){source->dtype, to, layout->shape, result->data, strided(layout, source)});
  for (int64_t i = 0; i < result->count; i++) {
    const exact real = part_of(source, place_in(layout, i), 0);
    const exact imaginary = part_of(source, place_in(layout, i), 1);
    assert_part(result, i, 0, to == TESS_BOOL ? real != 0 || imaginary != 0 : real);
    if (tess_dtype_is_complex(to)) assert_part(result, i, 1, imaginary);
  }
}

static void check_all_of(tess_dtype to, const buffer *source) {
  const view layout = draw_view(TESS_SHAPE(source->count), DENSE);
  check_cast(to, source, &layout);
}

TEST(float8_references_have_the_published_extremes) {
  const exact greatest[] = {448, 57344, 240, 57344, 0x1p127};
  const exact least[] = {0x1p-9, 0x1p-16, 0x1p-10, 0x1p-17, 0x1p-127};
  FOR_FLOAT8(dtype) {
    assert_true(value_of(dtype, finite_codes(dtype) - 1) == greatest[dtype - TESS_F8_E4M3]);
    assert_true(value_of(dtype, dtype != TESS_F8_E8M0) == least[dtype - TESS_F8_E4M3]);
  }
}

TEST(float8_codes_all_cast_to_every_dtype) {
  FOR_FLOAT8(from) {
    for (tess_dtype to = TESS_BOOL; to <= TESS_LAST_DTYPE; to++) {
      buffer *codes = new_noise(from, 256);
      for (int code = 0; code < 256; code++) *(uint8_t *)host_at(codes, code) = (uint8_t)code;
      check_all_of(to, codes);
      release_buffers();
    }
  }
}

/* Each value and each midpoint, of both signs, with one step of the source either side of it. Going
 * through the nearest f32 would lose an f64's step. */
TEST(float8_is_rounded_to_once_and_does_not_saturate) {
  const exact specials[] = {NAN, INFINITY, -INFINITY, 1e300, 1e-300, -1e-300, 0x1p-149, 3e38};
  FOR_FLOAT8(to) {
    FOR_DTYPES(from) {
      buffer *values = new_noise(from, 12 * finite_codes(to) + 300);
      int64_t filled = 0;
      for (int half = 1; half <= 2 * finite_codes(to); half++) {
        const exact x = (unbounded_value(to, half / 2) + unbounded_value(to, (half + 1) / 2)) / 2;
        const exact step = tess_dtype_is_float(from) ? ldexpl(epsilon_of(from), ilogbl(x)) : 1;
        for (int side = -1; side <= 1; side++) {
          set(values, filled++, x + side * step);
          set(values, filled++, -x - side * step);
        }
      }
      for (int i = 0; i < COUNT(specials); i++) set(values, filled++, specials[i]);
      set(values, filled++, 0.0);
      set(values, filled, -0.0);
      check_all_of(to, values);
      release_buffers();
    }
  }
}

static buffer *draw_values(tess_dtype dtype, int64_t count) {
  buffer *values = new_noise(dtype, count);
  if (!tess_dtype_is_complex(dtype)) return values;
  buffer parts = *values;
  parts.dtype = tess_dtype_part(dtype);
  parts.count *= 2;
  for (int64_t i = 0; i < parts.count; i++) set(&parts, i, draw_between(&seed, -300, 300));
  sprinkle_specials(&parts, 3);
  return values;
}

TEST(complex_casts_to_and_from_every_dtype_as_in_numpy) {
  for (tess_dtype pair = TESS_C64; pair <= TESS_C128; pair++) {
    for (tess_dtype other = TESS_BOOL; other <= TESS_LAST_DTYPE; other++) {
      check_all_of(other, draw_values(pair, 1100));
      check_all_of(pair, draw_values(other, 1100));
      release_buffers();
    }
  }
}

TEST(storage_casts_read_any_layout) {
  const tess_dtype pairs[][2] = {
      {TESS_C128, TESS_C64}, {TESS_C64, TESS_F8_E5M2}, {TESS_F8_E4M3, TESS_C128}};
  for (int shape = 0; shape < SAMPLE_SHAPES; shape++) {
    for (arrangement kind = DENSE; kind < ARRANGEMENTS; kind++) {
      const view layout = draw_view(sample_shape(shape), kind);
      const tess_dtype *pair = pairs[(shape + (int)kind) % COUNT(pairs)];
      check_cast(pair[1], draw_values(pair[0], layout.span), &layout);
      release_buffers();
    }
  }
}

TEST(storage_dtypes_are_generated_as_casts) {
  const double constants[] = {0.0, -0.0, -2.6};
  for (tess_dtype dtype = TESS_F8_E4M3; dtype <= TESS_LAST_DTYPE; dtype++) {
    for (int i = 0; i <= COUNT(constants); i++) {
      const bool counts = i == COUNT(constants);
      const buffer *result = new_output(dtype, 1100);
      RUN(generate, &(tess_generate){counts ? TESS_SEQUENCE_IOTA : TESS_SEQUENCE_CONSTANT, dtype,
                                     TESS_SHAPE(1100), result->data, .index_strides = {1},
                                     .value = counts ? 0 : constants[i]});
      for (int64_t k = 0; k < result->count; k++) {
        assert_part(result, k, 0, counts ? (exact)k : constants[i]);
        if (tess_dtype_is_complex(dtype)) assert_part(result, k, 1, 0);
      }
      release_buffers();
    }
  }
}

TEST(float8_take_gives_no_bits_for_another_tile_and_nan_for_a_bad_index) {
  FOR_FLOAT8(dtype) {
    buffer *indices = new_noise(TESS_I32, 3);
    for (int i = 0; i < 3; i++) set(indices, i, i);
    const buffer *table = new_noise(dtype, 1), *picked = new_output(dtype, 3);
    RUN(take, &(tess_gather){
                  dtype, {1, 1, 1}, {indices->data, TESS_I32, 3, 0, 2}, table->data, picked->data});
    assert_memory_equal(picked->host, table->host, 1);
    assert_int_equal(picked->host[1], 0);
    assert_true(isnan(part_of(picked, 2, 0)));
  }
}
