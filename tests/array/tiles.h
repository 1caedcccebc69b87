/* Looking at a rank's own tile without moving anything, so that each rank checks a move alone. */
#ifndef TESS_TESTS_ARRAY_TILES_H
#define TESS_TESTS_ARRAY_TILES_H

#include "array/array.h"
#include "harness/suite.h"

/* The row-major global index of element `i` of this rank's tile. */
int64_t global_index(const tess_array *array, int64_t i);

/* A row-major copy of this rank's tile, in host memory, with any pending reduction done first. The
 * caller frees it. */
void *copy_of_tile(tess_array *array);

/* Writes row-major host values over the tile that tess_array_tile_mutable gives. */
void overwrite_tile(tess_array *array, const void *values);
void fill_tile(tess_array *array, float value);

/* Each element is scale * its global index + offset. */
#define assert_ramp(array, scale, offset) check_ramp((array), (scale), (offset), __FILE__, __LINE__)
#define assert_iota(array) assert_ramp(array, 1, 0)
void check_ramp(tess_array *array, double scale, double offset, const char *file, int line);

/* f32 iota on each rank of the context, as the terms of a pending sum. */
tess_array *iota_terms(tess_context *context, tess_shape shape);

/* Whether tiles of the suite's context are ordinary memory. */
bool on_cpu(void);

#endif
