/* Boxes: where they meet, and how they relate to row-major ranges. */
#include "shard/box.h"

#include "core/integer.h"
#include "core/shape.h"

bool tess_box_intersect(const tess_box *a, const tess_box *b, tess_box *both) {
  tess_box shared = {.shape.ndim = a->shape.ndim};
  bool any = true;
  for (int axis = 0; axis < a->shape.ndim; axis++) {
    const int64_t start = tess_most(a->origin[axis], b->origin[axis]);
    const int64_t stop =
        tess_least(a->origin[axis] + a->shape.dims[axis], b->origin[axis] + b->shape.dims[axis]);
    shared.origin[axis] = start;
    shared.shape.dims[axis] = tess_most(stop - start, 0);
    any &= start < stop;
  }
  *both = shared;
  return any;
}

int tess_box_compare(const tess_box *a, const tess_box *b) {
  const int order = tess_index_compare(a->origin, b->origin, a->shape.ndim);
  return order ? order : tess_index_compare(a->shape.dims, b->shape.dims, a->shape.ndim);
}

bool tess_box_equal(const tess_box *a, const tess_box *b) {
  return a->shape.ndim == b->shape.ndim && tess_box_compare(a, b) == 0;
}

bool tess_box_is_range(const tess_box *whole, const tess_box *part, int64_t start) {
  int64_t first = 0, last = 0;
  for (int axis = 0; axis < whole->shape.ndim; axis++) {
    const int64_t index = part->origin[axis] - whole->origin[axis];
    first = first * whole->shape.dims[axis] + index;
    last = last * whole->shape.dims[axis] + index + part->shape.dims[axis] - 1;
  }
  return first == start && last - first + 1 == tess_shape_count(part->shape);
}

/* The largest box that is a range from `start`, and ends by `stop`. */
static tess_box leading_box(tess_shape shape, int64_t start, int64_t stop) {
  tess_box box = {.shape = shape};
  int64_t unit = tess_shape_count(shape);
  for (int axis = 0; axis < shape.ndim; axis++) {
    unit /= shape.dims[axis];
    box.origin[axis] = start / unit % shape.dims[axis];
    box.shape.dims[axis] = 1;
    if (start % unit != 0 || stop - start < unit) continue;
    box.shape.dims[axis] = tess_least((stop - start) / unit, shape.dims[axis] - box.origin[axis]);
    break;
  }
  return box;
}

int tess_range_boxes(tess_shape shape, int64_t start, int64_t stop, tess_box *boxes) {
  if (start == 0 && stop > 0 && stop == tess_shape_count(shape)) {
    boxes[0] = (tess_box){.shape = shape};
    return 1;
  }
  int count = 0;
  for (; start < stop; count++) {
    boxes[count] = leading_box(shape, start, stop);
    start += tess_shape_count(boxes[count].shape);
  }
  return count;
}
