/* Shorthands for tests that spell out their arrays. */
#include "ops/directed.h"

#include <inttypes.h>

tess_mesh *mesh;

void on_each_mesh(const char *name, void (*trial)(void)) {
  for (int number = 0; number < (ranks == 4 ? 2 : 1); number++) {
    const char *axes = number == 0 ? "x=-1,y=1" : "x=2,y=2";
    begin_trial(name, number);
    tell(" on %s", axes);
    mesh = tess_mesh_create(ctx, axes);
    trial();
    end_trial();
  }
}

tess_sharding *spec(const char *text) { return tess_sharding_named(mesh, text); }

tess_array *iota(tess_shape shape, const char *spec_text) {
  return tess_iota(ctx, TESS_F32, shape, spec(spec_text));
}

tess_array *drawn(tess_shape shape, const char *spec_text) {
  const serial x = serial_drawn(TESS_F32, shape, -2, 2);
  return spread(&x, spec(spec_text));
}

tess_array *tracked(tess_array *array) {
  EXPECT(tess_track(array) == TESS_OK, "%s", tess_last_error());
  return array;
}

tess_array *parameter(tess_shape shape, const char *spec_text) {
  return tracked(drawn(shape, spec_text));
}

tess_array *total(tess_array *array) { return tess_sum(array, TESS_ALL_AXES); }

tess_array *vector_of(tess_dtype dtype, int count, const exact *values) {
  return spread(&(serial){dtype, TESS_SHAPE(count), count, (exact *)values}, spec("x*y"));
}

void expect_listed(int line, tess_array *array, int count, const exact *values) {
  tell("\n  line %d:", line);
  EXPECT(array, "%s", tess_last_error());
  const tess_shape shape = tess_array_shape(array);
  EXPECT(tess_shape_count(shape) == count, "the shape is %s", shape_text(shape));
  expect_values(array, &(serial){tess_array_dtype(array), shape, count, (exact *)values}, 2);
}

void expect_same(tess_array *array, tess_array *expected, double roundings) {
  const serial values = gathered(expected);
  expect_values(array, &values, roundings);
}

int64_t price_of(tess_shape shape, const char *from, const char *to) {
  tess_price price = {.size = sizeof price};
  assert_ok(tess_price_move(
      TESS_OPTIONS(tess_price_query, .source = spec(from), .target = spec(to), .shape = shape),
      &price));
  return price.least_bytes;
}

void expect_moved(int line, int64_t bytes) {
  const int64_t moved = bytes_moved();
  EXPECT(moved == bytes, "line %d: %" PRId64 " bytes moved, and not %" PRId64, line, moved, bytes);
}

tess_array *reduced(tess_array *array) {
  tess_tile tile;
  EXPECT(tess_array_tile(array, &tile) == TESS_OK, "%s", tess_last_error());
  return array;
}
