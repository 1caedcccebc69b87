/* Constants, global indices and random values. */
#include <string.h>

#include "kernels/buffers.h"

/* Philox4x32-10, from its definition in Salmon, Moraes, Dror and Shaw (2011). */
static void philox(uint64_t key, uint32_t words[4]) {
  uint32_t keys[] = {(uint32_t)key, (uint32_t)(key >> 32)};
  for (int round = 0; round < 10; round++, keys[0] += 0x9e3779b9, keys[1] += 0xbb67ae85) {
    const uint64_t first = words[0] * UINT64_C(0xd2511f53);
    const uint64_t second = words[2] * UINT64_C(0xcd9e8d57);
    const uint32_t next[] = {(uint32_t)(second >> 32) ^ words[1] ^ keys[0], (uint32_t)second,
                             (uint32_t)(first >> 32) ^ words[3] ^ keys[1], (uint32_t)first};
    memcpy(words, next, sizeof next);
  }
}

static exact fraction(const uint32_t *words, int bits) {
  return ldexpl((exact)(((uint64_t)words[0] << 32 | words[1]) >> (64 - bits)), -bits);
}

static void check_generated(const tess_generate *call, const buffer *result, int64_t i,
                            int64_t index) {
  const tess_dtype dtype = call->dtype;
  uint32_t words[4] = {(uint32_t)index, (uint32_t)(index >> 32)};
  philox(call->seed, words);
  if (call->sequence == TESS_SEQUENCE_CONSTANT) {
    assert_element(result, i, call->value);
  } else if (call->sequence == TESS_SEQUENCE_IOTA) {
    assert_element(result, i, tess_dtype_is_float(dtype) ? index : wrapped(dtype, index));
  } else if (call->sequence == TESS_SEQUENCE_UNIFORM) {
    const exact whole = fraction(words, dtype == TESS_F64 ? 53 : 24);
    const exact last_place = whole == 0 ? 1 : ldexpl(epsilon_of(dtype), ilogbl(whole));
    assert_element(result, i, floorl(whole / last_place) * last_place);
  } else {
    const exact radius = sqrtl(-2 * logl(1 - fraction(words, 53)));
    assert_element_near(result, i, radius * cosl(2 * M_PIl * fraction(words + 2, 53)), 1e-14);
  }
}

static void check_sequence(tess_sequence sequence, tess_dtype dtype) {
  const double constants[] = {0, -0.0, -2.7, 300.5, NAN, 1e30};
  for (int shape = 0; shape < SAMPLE_SHAPES; shape++) {
    const view indices = draw_view(sample_shape(shape), draw_below(&seed, ARRANGEMENTS));
    const buffer *result = new_output(dtype, tess_shape_count(indices.shape));
    const int64_t first = shape % 2 ? (INT64_C(1) << 32) - 1000 : 0;
    tess_generate call = {sequence,
                          dtype,
                          indices.shape,
                          result->data,
                          first + indices.origin,
                          .value = constants[shape % COUNT(constants)],
                          .seed = draw_bits(&seed)};
    memcpy(call.index_strides, indices.strides, sizeof call.index_strides);
    name_case("sequence %d, shape %d", sequence, shape);
    RUN(generate, &call);
    for (int64_t i = 0; i < result->count; i++)
      check_generated(&call, result, i, first + place_in(&indices, i));
    release_buffers();
  }
}

TEST(generate_casts_constants_and_global_indices) {
  FOR_DTYPES(dtype) {
    check_sequence(TESS_SEQUENCE_CONSTANT, dtype);
    check_sequence(TESS_SEQUENCE_IOTA, dtype);
  }
}

TEST(generate_draws_by_seed_and_global_index_alone) {
  FOR_FLOATS(dtype) {
    check_sequence(TESS_SEQUENCE_UNIFORM, dtype);
    check_sequence(TESS_SEQUENCE_NORMAL, dtype);
  }
}

static buffer *draw_many(tess_sequence sequence, tess_dtype dtype) {
  buffer *result = new_output(dtype, 20000);
  RUN(generate, &(tess_generate){
                    sequence, dtype, TESS_SHAPE(result->count), result->data, 0, {1}, .seed = 7});
  return result;
}

static double moment(const buffer *values, int power) {
  double sum = 0;
  for (int64_t i = 0; i < values->count; i++) sum += pow((double)get(values, i), power);
  return sum / (double)values->count;
}

/* The tolerances are about five standard errors. */
TEST(generate_gives_the_right_distributions) {
  FOR_FLOATS(dtype) {
    const buffer *uniform = draw_many(TESS_SEQUENCE_UNIFORM, dtype);
    for (int64_t i = 0; i < uniform->count; i++)
      assert_true(get(uniform, i) >= 0 && get(uniform, i) < 1);
    assert_close(moment(uniform, 1), 1.0 / 2, 0.01);
    assert_close(moment(uniform, 2), 1.0 / 3, 0.01);
    const buffer *normal = draw_many(TESS_SEQUENCE_NORMAL, dtype);
    assert_close(moment(normal, 1), 0, 0.035);
    assert_close(moment(normal, 2), 1, 0.05);
    assert_close(moment(normal, 4), 3, 0.12);
    release_buffers();
  }
}
