/* Reading an array from the host: its own tile, or all of it. */
#include <inttypes.h>
#include <string.h>

#include "array/array.h"
#include "array/boundary.h"
#include "array/check.h"
#include "core/dtype.h"
#include "core/shape.h"
#include "device/staging.h"

tess_tile tess_array_describe_tile(const tess_array *array) {
  tess_tile tile = {.data = array->data,
                    .shape = array->layout.shape,
                    .on_host = tess_buffer_on_host(array->buffer),
                    .held = array->held,
                    .dtype = array->dtype};
  memcpy(tile.origin, array->origin, sizeof tile.origin);
  memcpy(tile.strides, array->layout.strides, sizeof tile.strides);
  if (array->buffer->space == TESS_SPACE_PINNED) tess_device_finish(array->buffer->device);
  return tile;
}

/* The values stay, and only some ranks may copy, so all of them keep what was prefetched. */
static void pack_in_place(tess_array *array) {
  tess_array *prefetched = TESS_TAKE(array->prefetched);
  tess_array_assign(array, tess_array_contiguous(array));
  array->prefetched = prefetched;
}

static tess_status give_tile(tess_array *array, tess_tile *tile, bool writes,
                             const char *operation) {
  if (!array) return tess_passed_null();
  TESS_ENTER_AS(tess_context_of(array), operation);
  if (array->sharding->spec.partial) TESS_TRY(TESS_CHECK_CALL(tess_context_of(array), &array, 1));
  TESS_TRY(tess_array_await(array));
  if (writes) TESS_TRY(tess_array_check_write(array));
  if (array->sharding->spec.partial) TESS_TRY(tess_array_join_group(array));
  tess_array_finish_reduction(array);
  if (!tile) return tess_fail(TESS_ERROR_ARGUMENT, "%s has no tile to fill", operation);
  if (writes) {
    tess_array_own(array, true);
  } else if (!array->wrapped) {
    pack_in_place(array);
  }
  if (!array->wrapped) array->layout = tess_layout_row_major(array->layout.shape);
  *tile = tess_array_describe_tile(array);
  return TESS_OK;
}

tess_status tess_array_tile(tess_array *array, tess_tile *tile) {
  return give_tile(array, tile, false, __func__);
}

tess_status tess_array_tile_mutable(tess_array *array, tess_tile *tile) {
  return give_tile(array, tile, true, __func__);
}

tess_array *tess_array_share(tess_array *array) { return array ? tess_array_alias(array) : NULL; }

/* Collective. Gathers straight into the caller's memory. A rank that gives none, or none that
 * kernels can write, puts a buffer of the pool in its place. */
static tess_array *gather_into(void *values, tess_array *array, const tess_sharding *replicated) {
  tess_context *ctx = tess_context_of(array);
  tess_array *whole;
  if (values && (uintptr_t)values % tess_dtype_size(array->dtype) == 0) {
    whole = tess_array_without_buffer(ctx, array->dtype, array->shape, replicated);
    whole->buffer = tess_buffer_wrap(ctx->device, TESS_SPACE_DEVICE, values);
    whole->data = values;
  } else {
    whole = tess_array_create(ctx, array->dtype, array->shape, replicated);
  }
  whole->wrapped = true;
  tess_array_move_into(whole, array);
  return whole;
}

/* Collective. A rank that has nowhere to put the values still sends the others its own. */
static void download(tess_array *array, void *values) {
  tess_context *ctx = tess_context_of(array);
  tess_array_finish_reduction(array);
  if (tess_shape_count(array->shape) == 0) return;
  const tess_sharding *replicated =
      tess_sharding_in_scope(ctx, &(tess_spec){.mesh = ctx->all_ranks});
  const int64_t size = tess_dtype_size(array->dtype);
  const tess_array *whole = ctx->device->backend ? tess_array_move(array, replicated)
                                                 : gather_into(values, array, replicated);
  if (!values || (!ctx->device->backend && whole->data == values)) return;
  const tess_copy box = {array->shape, tess_strided_row_major(values, array->shape),
                         tess_array_strided(whole)};
  tess_copy_between(ctx->device, size, &box, TESS_SPACE_PAGEABLE, whole->buffer->space);
}

tess_status tess_to_host(tess_array *array, void *values, size_t bytes) {
  if (!array) return tess_passed_null();
  TESS_ENTER(tess_context_of(array));
  TESS_TRY(TESS_CHECK_CALL(tess_context_of(array), &array, 1));
  TESS_TRY(tess_array_ready(array));
  const int64_t needed = tess_shape_count(array->shape) * tess_dtype_size(array->dtype);
  if (!values) bytes = 0;
  const bool fits = (uint64_t)needed == bytes;
  array = tess_array_fetch(array);
  if (!array) return tess_passed_null();
  download(array, fits ? values : NULL);
  if (fits) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "%s %s takes %" PRId64 " bytes, and %zu were given",
                   tess_dtype_name(array->dtype), tess_shape_text(array->shape).text, needed,
                   bytes);
}

void tess_convert_element(const tess_context *ctx, tess_dtype to, void *result, tess_dtype from,
                          const void *source) {
  ctx->device->host_kernels->convert(
      NULL, &(tess_convert){from, to, TESS_SCALAR, result, {.data = (void *)source}});
}

tess_status tess_item(tess_array *array, double *value) {
  if (!array) return tess_passed_null();
  TESS_ENTER(tess_context_of(array));
  TESS_TRY(TESS_CHECK_CALL(tess_context_of(array), &array, 1));
  TESS_TRY(tess_array_ready(array));
  if (tess_shape_count(array->shape) != 1) {
    return tess_fail(TESS_ERROR_ARGUMENT, "tess_item takes one element, not shape %s",
                     tess_shape_text(array->shape).text);
  }
  if (tess_dtype_is_complex(array->dtype)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "tess_item gives a real number, not %s: use tess_to_host",
                     tess_dtype_name(array->dtype));
  }
  int64_t element = 0;
  array = tess_array_fetch(array);
  if (!array) return tess_passed_null();
  download(array, &element);
  if (!value) return tess_fail(TESS_ERROR_ARGUMENT, "tess_item has nowhere to put the value");
  tess_convert_element(tess_context_of(array), TESS_F64, value, array->dtype, &element);
  return TESS_OK;
}

tess_status tess_wait(tess_array *array) {
  if (!array) return tess_passed_null();
  TESS_ENTER(tess_context_of(array));
  return tess_array_await(array);
}
