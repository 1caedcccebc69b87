/* Looking at a rank's own tile. */
#include "array/tiles.h"

#include <inttypes.h>

#include "device/staging.h"

int64_t global_index(const tess_array *array, int64_t i) {
  int64_t index = 0;
  int64_t unit = 1;
  for (int axis = array->shape.ndim - 1; axis >= 0; axis--) {
    const int64_t extent = array->layout.shape.dims[axis];
    index += (array->origin[axis] + i % extent) * unit;
    unit *= array->shape.dims[axis];
    i /= extent;
  }
  return index;
}

void *copy_of_tile(tess_array *array) {
  tess_tile tile;
  assert_ok(tess_array_tile(array, &tile));
  const int64_t size = tess_dtype_size(array->dtype);
  void *values = tess_allocate(array->count, size);
  if (array->count == 0) return values;
  const tess_copy box = {tile.shape, tess_strided_row_major(values, tile.shape),
                         tess_array_strided(array)};
  tess_copy_between(tess_context_of(array)->device, size, &box, TESS_SPACE_PAGEABLE,
                    array->buffer->space);
  return values;
}

void overwrite_tile(tess_array *array, const void *values) {
  tess_tile tile;
  assert_ok(tess_array_tile_mutable(array, &tile));
  if (array->count == 0) return;
  const tess_copy box = {tile.shape, tess_array_strided(array),
                         tess_strided_row_major((void *)values, tile.shape)};
  tess_copy_between(tess_context_of(array)->device, tess_dtype_size(array->dtype), &box,
                    array->buffer->space, TESS_SPACE_PAGEABLE);
}

void fill_tile(tess_array *array, float value) {
  TESS_AUTO_FREE float *values = TESS_NEW(float, array->count);
  for (int64_t i = 0; i < array->count; i++) values[i] = value;
  overwrite_tile(array, values);
}

void check_ramp(tess_array *array, double scale, double offset, const char *file, int line) {
  if (!array) fail_at(file, line, "there is no array: %s", tess_last_error());
  TESS_AUTO_FREE char *values = copy_of_tile(array);
  TESS_AUTO_FREE double *reals = TESS_NEW(double, array->count);
  const tess_shape flat = TESS_SHAPE(array->count);
  tess_context_of(array)->device->host_kernels->convert(
      NULL, &(tess_convert){array->dtype, TESS_F64, flat, reals, {values, {1}}});
  for (int64_t i = 0; i < array->count; i++) {
    const int64_t index = global_index(array, i);
    const double expected = scale * (double)index + offset;
    if (reals[i] == expected) continue;
    fail_at(file, line, "element %" PRId64 " is %g, not %g", index, reals[i], expected);
  }
}

tess_array *iota_terms(tess_context *context, tess_shape shape) {
  TESS_AUTO_FREE float *values = TESS_NEW(float, tess_shape_count(shape));
  for (int64_t i = 0; i < tess_shape_count(shape); i++) values[i] = (float)i;
  tess_sharding *terms = tess_sharding_named(tess_mesh_create(context, "x=-1"), "partial(x)");
  return tess_from_tile(context, TESS_F32, shape, values, terms, NULL);
}

bool on_cpu(void) { return !ctx->device->backend; }
