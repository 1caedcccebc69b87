/* Random values for a micro-batch's rows: those that the rows have in the whole batch. */
#include <string.h>

#include "array/array.h"
#include "core/integer.h"
#include "core/shape.h"
#include "core/text.h"
#include "device/staging.h"

static int64_t whole_batch_rows(const tess_micro_batch *micro_batch) {
  return micro_batch->within_outer ? whole_batch_rows(micro_batch->outer) : micro_batch->batch_rows;
}

/* Where a row lies in the whole batch, with those after it that are its neighbours there too. */
static tess_range locate_rows(const tess_micro_batch *micro_batch, int64_t row) {
  const tess_range *range = micro_batch->ranges;
  for (; row >= range->stop - range->start; range++) row -= range->stop - range->start;
  const tess_range own = {range->start + row, range->stop};
  if (!micro_batch->within_outer) return own;
  const tess_range outer = locate_rows(micro_batch->outer, own.start);
  return (tess_range){outer.start, tess_least(outer.stop, outer.start + own.stop - own.start)};
}

/* The same for an index along the array's axis that has the rows. */
static tess_range locate_indices(const tess_array *array, int64_t index) {
  const tess_micro_batch *micro_batch = tess_micro_batch_of(tess_context_of(array));
  const int64_t step = array->lineage.step, period = step * micro_batch->rows;
  const tess_range rows = locate_rows(micro_batch, index % period / step);
  const int64_t earlier_rows = index / period * whole_batch_rows(micro_batch);
  return (tess_range){(earlier_rows + rows.start) * step + index % step,
                      (earlier_rows + rows.stop) * step};
}

/* The kernel writes contiguous memory, which a part of a tile may not be. */
static void draw_into(const tess_array *array, tess_generate call, tess_strided target) {
  tess_context *ctx = tess_context_of(array);
  const int64_t size = tess_dtype_size(array->dtype), count = tess_shape_count(call.shape);
  if (count == array->count || tess_shape_span(call.shape, 0, array->lineage.axis) == 1) {
    call.result = target.data;
    TESS_LAUNCH(ctx, generate, &call);
    return;
  }
  TESS_AUTO(tess_buffer) packed = tess_buffer_create(ctx->device, TESS_SPACE_DEVICE, count * size);
  call.result = packed->data;
  TESS_LAUNCH(ctx, generate, &call);
  const tess_copy box = {call.shape, target, tess_strided_row_major(packed->data, call.shape)};
  TESS_LAUNCH(ctx, copy, size, &box, 1);
}

static void draw_rows(const tess_array *array, tess_generate call) {
  const tess_micro_batch *micro_batch = tess_micro_batch_of(tess_context_of(array));
  const int axis = array->lineage.axis, ndim = array->shape.ndim;
  tess_shape whole_shape = array->shape;
  whole_shape.dims[axis] =
      array->shape.dims[axis] / micro_batch->rows * whole_batch_rows(micro_batch);
  const tess_layout whole = tess_layout_row_major(whole_shape);
  memcpy(call.index_strides, whole.strides, sizeof call.index_strides);

  const tess_strided tile = tess_array_strided(array);
  const int64_t extent = array->layout.shape.dims[axis];
  int64_t in_tile[TESS_MAX_DIMS] = {0}, in_whole[TESS_MAX_DIMS];
  memcpy(in_whole, array->origin, sizeof in_whole);
  for (; in_tile[axis] < extent; in_tile[axis] += call.shape.dims[axis]) {
    const tess_range run = locate_indices(array, array->origin[axis] + in_tile[axis]);
    in_whole[axis] = run.start;
    call.first = tess_layout_offset(&whole, in_whole);
    call.shape.dims[axis] = tess_least(run.stop - run.start, extent - in_tile[axis]);
    draw_into(array, call, tess_strided_at(&tile, ndim, in_tile, tess_dtype_size(array->dtype)));
  }
}

static void warn_of_guess(const tess_array *array) {
  static _Thread_local bool warned;
  tess_context *ctx = tess_context_of(array);
  const int64_t rows = tess_micro_batch_of(ctx)->rows;
  if (warned || ctx->rank != 0 || rows == whole_batch_rows(tess_micro_batch_of(ctx))) return;
  if (tess_shape_count(array->shape) % rows != 0) return;
  warned = true;
  tess_warn(
      "a loss function draws random values of shape %s, which is taken to %s the batch's rows on "
      "the evidence of that shape alone. To settle it, make the array in the sharding that "
      "tess_array_sharding gives, within the function, for an array that it is like",
      tess_shape_text(array->shape).text, array->lineage.step > 0 ? "have" : "lack");
}

void tess_array_draw(tess_array *array, tess_sequence sequence, uint64_t seed) {
  if (array->lineage.guessed) warn_of_guess(array);
  if (tess_lineage_axis(array) < 0 || array->count == 0) {
    tess_array_generate(array, sequence, 0, seed);
    return;
  }
  draw_rows(array, (tess_generate){sequence, array->dtype, array->layout.shape, .seed = seed});
}
