/* Shorthands for tests that spell out their arrays, on a mesh with the axes x and y. */
#ifndef TESS_TESTS_OPS_DIRECTED_H
#define TESS_TESTS_OPS_DIRECTED_H

#include "ops/spread.h"

/* A test that is one trial on the mesh "x=-1,y=1", and on 4 ranks another on "x=2,y=2". */
#define MESH_TEST(name)                             \
  static void name##_trial(void);                   \
  TEST(name) { on_each_mesh(#name, name##_trial); } \
  static void name##_trial(void)
void on_each_mesh(const char *name, void (*trial)(void));

extern tess_mesh *mesh;
tess_sharding *spec(const char *text);

/* Of f32. A drawn array has values from -2 to 2, and a parameter is a tracked one. */
tess_array *iota(tess_shape shape, const char *spec_text);
tess_array *drawn(tess_shape shape, const char *spec_text);
tess_array *parameter(tess_shape shape, const char *spec_text);
tess_array *tracked(tess_array *array);
tess_array *total(tess_array *array);

/* VECTOR(TESS_F32, 1, 2, 3) is split over x and y. */
#define VECTOR(dtype, ...) vector_of(dtype, TESS_LIST(exact, __VA_ARGS__))
tess_array *vector_of(tess_dtype dtype, int count, const exact *values);

/* EXPECT_VALUES(array, 1, 2, 3) goes through any shape in row-major order. */
#define EXPECT_VALUES(array, ...) expect_listed(__LINE__, array, TESS_LIST(exact, __VA_ARGS__))
void expect_listed(int line, tess_array *array, int count, const exact *values);
void expect_same(tess_array *array, tess_array *expected, double roundings);

/* The least that a reshard of f32 between two specs moves, over all ranks. */
int64_t price_of(tess_shape shape, const char *from, const char *to);

/* Of bytes_moved(). */
#define EXPECT_MOVED(bytes) expect_moved(__LINE__, bytes)
void expect_moved(int line, int64_t bytes);

/* Reads this rank's tile, which does any pending reduction and nothing else. */
tess_array *reduced(tess_array *array);

#endif
