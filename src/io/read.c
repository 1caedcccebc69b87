/* The calls that read a range or a box of an entry into the caller's memory. */
#include <inttypes.h>

#include "core/dtype.h"
#include "core/layout.h"
#include "core/options.h"
#include "core/shape.h"
#include "io/formats/file.h"
#include "io/formats/selection.h"

static tess_status find_readable(const tess_file *file, int64_t index, const tess_entry **entry) {
  TESS_TRY(tess_file_check_index(file, index));
  *entry = &file->manifest.entries[index];
  if (tess_entry_check(*entry) == TESS_OK) return TESS_OK;
  return tess_fail_within("cannot read %s", file->path);
}

tess_status tess_file_read(tess_file *file, int64_t index, int64_t start, int64_t count,
                           void *values) {
  TESS_CATCH(tess_file_context(file), catch_point.status);
  const tess_entry *entry = NULL;
  TESS_TRY(find_readable(file, index, &entry));
  const int64_t total = tess_shape_count(entry->shape);
  if (start < 0 || count < 0 || start > total || count > total - start || (!values && count > 0)) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "cannot read %" PRId64 " elements from %" PRId64 " on%s: \"%s\" has %" PRId64,
                     count, start, values ? "" : " into NULL", entry->name, total);
  }
  const tess_selection range = {TESS_SHAPE(count), start, {1}, {values, {1}}, entry->dtype};
  return tess_selection_read(file, entry, range);
}

static tess_status check_axis(int axis, int64_t extent, int64_t origin, int64_t step,
                              int64_t count) {
  if (step < 1) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "axis %d has a step of %" PRId64
                     ", not 1 or more: to reverse an axis, give it a negative stride",
                     axis, step);
  }
  if (origin >= 0 && origin <= extent &&
      (count == 0 || (origin < extent && count - 1 <= (extent - 1 - origin) / step))) {
    return TESS_OK;
  }
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "%" PRId64 " elements from %" PRId64 " on, in steps of %" PRId64
                   ", do not lie within axis %d",
                   count, origin, step, axis);
}

static tess_status select_box(const tess_entry *entry, const tess_file_box *given, void *values,
                              tess_selection *selection) {
  tess_file_box box;
  TESS_TRY(TESS_READ_OPTIONS(tess_file_box, &box, given));
  const tess_shape shape = box.shape ? *box.shape : entry->shape;
  TESS_TRY(tess_shape_check(shape));
  if (box.dtype) TESS_TRY(tess_dtype_check(box.dtype));
  if (shape.ndim != entry->shape.ndim) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the box %s has another number of axes",
                     tess_shape_text(shape).text);
  }
  if (!values && tess_shape_count(shape) > 0) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the memory to read into is NULL");
  }
  const tess_layout stored = tess_layout_row_major(entry->shape);
  const tess_layout packed = tess_layout_row_major(shape);
  *selection =
      (tess_selection){.shape = shape, .target = {values}, .dtype = box.dtype ?: entry->dtype};
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t origin = box.origin ? box.origin[axis] : 0;
    const int64_t step = box.steps ? box.steps[axis] : 1;
    TESS_TRY(check_axis(axis, entry->shape.dims[axis], origin, step, shape.dims[axis]));
    selection->start += origin * stored.strides[axis];
    /* A step that is never taken may be of any size, and would overflow. */
    selection->entry_strides[axis] = stored.strides[axis] * (shape.dims[axis] > 1 ? step : 1);
    selection->target.strides[axis] = (box.strides ?: packed.strides)[axis];
  }
  return TESS_OK;
}

tess_status tess_file_read_box(tess_file *file, int64_t index, const tess_file_box *box,
                               void *values) {
  TESS_CATCH(tess_file_context(file), catch_point.status);
  const tess_entry *entry = NULL;
  TESS_TRY(find_readable(file, index, &entry));
  tess_selection selection = {0};
  if (select_box(entry, box, values, &selection) != TESS_OK) {
    return tess_fail_within("cannot read a box of \"%s\", which is %s", entry->name,
                            tess_shape_text(entry->shape).text);
  }
  return tess_selection_read(file, entry, selection);
}
