/* Layouts: shapes with strides. */
#include "core/layout.h"

#include "core/integer.h"
#include "core/shape.h"

tess_layout tess_layout_row_major(tess_shape shape) { return tess_layout_reduce(shape, 0); }

bool tess_layout_is_contiguous(const tess_layout *layout) {
  if (tess_shape_count(layout->shape) == 0) return true;
  int64_t expected = 1;
  for (int axis = layout->shape.ndim - 1; axis >= 0; axis--) {
    if (layout->shape.dims[axis] != 1 && layout->strides[axis] != expected) return false;
    expected *= layout->shape.dims[axis];
  }
  return true;
}

int64_t tess_layout_offset(const tess_layout *layout, const int64_t *index) {
  int64_t offset = 0;
  for (int axis = 0; axis < layout->shape.ndim; axis++) {
    offset += index[axis] * layout->strides[axis];
  }
  return offset;
}

bool tess_layout_reshape(const tess_layout *layout, tess_shape shape, tess_layout *result) {
  tess_layout runs = *layout;
  *result = tess_layout_row_major(shape);
  if (tess_layout_is_contiguous(&runs)) return true;

  /* Each new axis has to be cut out of one run of the old layout. */
  tess_layout_coalesce(&runs.shape, (int64_t *[]){runs.strides}, 1);
  int run = runs.shape.ndim - 1;
  int64_t used = 1;
  for (int axis = shape.ndim - 1; axis >= 0; axis--) {
    if (used == runs.shape.dims[run] && run > 0) {
      run--;
      used = 1;
    }
    result->strides[axis] = runs.strides[run] * used;
    used *= shape.dims[axis];
    if (runs.shape.dims[run] % used != 0) return false;
  }
  return true;
}

tess_layout tess_layout_permute(const tess_layout *layout, const int *order) {
  tess_layout result = {.shape.ndim = layout->shape.ndim};
  for (int axis = 0; axis < layout->shape.ndim; axis++) {
    result.shape.dims[axis] = layout->shape.dims[order[axis]];
    result.strides[axis] = layout->strides[order[axis]];
  }
  return result;
}

tess_layout tess_layout_broadcast(const tess_layout *layout, tess_shape shape) {
  tess_layout result = {.shape = shape};
  const int added = shape.ndim - layout->shape.ndim;
  for (int axis = 0; axis < layout->shape.ndim; axis++) {
    const bool repeats = layout->shape.dims[axis] != shape.dims[added + axis];
    result.strides[added + axis] = repeats ? 0 : layout->strides[axis];
  }
  return result;
}

tess_layout tess_layout_reduce(tess_shape shape, uint32_t axes) {
  tess_layout result = {.shape = shape};
  int64_t stride = 1;
  for (int axis = shape.ndim - 1; axis >= 0; axis--) {
    if (axes >> axis & 1) continue;
    result.strides[axis] = stride;
    stride *= tess_most(shape.dims[axis], 1);
  }
  return result;
}

void tess_layout_coalesce(tess_shape *shape, int64_t *const *strides, int count) {
  int kept = 0;
  for (int axis = 0; axis < shape->ndim; axis++) {
    const int64_t extent = shape->dims[axis];
    if (extent == 1) continue;
    bool merges = kept > 0;
    for (int i = 0; i < count && merges; i++) {
      merges = strides[i][kept - 1] == strides[i][axis] * extent;
    }
    if (merges) {
      shape->dims[kept - 1] *= extent;
    } else {
      shape->dims[kept++] = extent;
    }
    for (int i = 0; i < count; i++) strides[i][kept - 1] = strides[i][axis];
  }
  if (kept == 0) {
    shape->dims[kept++] = 1;
    for (int i = 0; i < count; i++) strides[i][0] = 1;
  }
  shape->ndim = kept;
}
