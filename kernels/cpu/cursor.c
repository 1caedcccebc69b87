/* Gathers and scatters ranges of strided operands. */
#include "kernels/cpu/cursor.h"

#include "core/integer.h"
#include "core/layout.h"

void LEVEL(cursor_start)(cursor *at, const tess_shape *shape, const int64_t *strides,
                         int64_t start) {
  at->shape = *shape;
  memcpy(at->strides, strides, sizeof at->strides);
  tess_layout_coalesce(&at->shape, (int64_t *[]){at->strides}, 1);
  at->offset = 0;
  for (int axis = at->shape.ndim - 1; axis >= 0; axis--) {
    at->index[axis] = axis == 0 ? start : start % at->shape.dims[axis];
    at->offset += at->index[axis] * at->strides[axis];
    if (axis > 0) start /= at->shape.dims[axis];
  }
}

/* With a constant size, each memcpy is one move. */
TESS_INLINE void copy_elements(char *restrict target, const char *restrict source, run elements,
                               int64_t size) {
  if (elements.source_stride == 0 && elements.target_stride == 1) {
    for (int64_t i = 0; i < elements.count; i++) memcpy(target + i * size, source, size);
    return;
  }
  for (int64_t i = 0; i < elements.count; i++) {
    memcpy(target + i * elements.target_stride * size, source + i * elements.source_stride * size,
           size);
  }
}

void LEVEL(copy_run)(void *target, const void *source, const run *elements) {
  if (elements->target_stride == 1 && elements->source_stride == 1) {
    memcpy(target, source, elements->count * elements->size);
    return;
  }
  switch (elements->size) {
    case 1: copy_elements(target, source, *elements, 1); break;
    case 2: copy_elements(target, source, *elements, 2); break;
    case 4: copy_elements(target, source, *elements, 4); break;
    case 8: copy_elements(target, source, *elements, 8); break;
    case 16: copy_elements(target, source, *elements, 16); break;
    default: copy_elements(target, source, *elements, elements->size);
  }
}

static bool is_row_major(const tess_shape *shape, const int64_t *strides) {
  int64_t span = 1;
  for (int axis = shape->ndim - 1; axis >= 0; axis--) {
    if (shape->dims[axis] != 1 && strides[axis] != span) return false;
    span *= shape->dims[axis];
  }
  return true;
}

void *LEVEL(locate)(const element_range *part, const tess_strided *operand, int64_t size) {
  char *data = operand->data;
  if (is_row_major(part->shape, operand->strides)) return data + part->start * size;
  cursor at;
  LEVEL(cursor_start)(&at, part->shape, operand->strides, part->start);
  return cursor_stride(&at) == 1 && cursor_run(&at) >= part->count ? data + at.offset * size : NULL;
}

const void *LEVEL(gather)(const element_range *part, const tess_strided *operand, int64_t size,
                          void *scratch) {
  const void *in_place = LEVEL(locate)(part, operand, size);
  if (in_place || !operand->data) return in_place;
  cursor at;
  LEVEL(cursor_start)(&at, part->shape, operand->strides, part->start);
  for (int64_t done = 0; done < part->count;) {
    const run piece = {size, tess_least(cursor_run(&at), part->count - done), 1,
                       cursor_stride(&at)};
    LEVEL(copy_run)
    ((char *)scratch + done * size, (char *)operand->data + at.offset * size, &piece);
    cursor_advance(&at, piece.count);
    done += piece.count;
  }
  return scratch;
}

void LEVEL(scatter)(const element_range *part, const tess_strided *operand, int64_t size,
                    const void *elements) {
  cursor at;
  LEVEL(cursor_start)(&at, part->shape, operand->strides, part->start);
  for (int64_t done = 0; done < part->count;) {
    const run piece = {size, tess_least(cursor_run(&at), part->count - done), cursor_stride(&at),
                       1};
    LEVEL(copy_run)
    ((char *)operand->data + at.offset * size, (const char *)elements + done * size, &piece);
    cursor_advance(&at, piece.count);
    done += piece.count;
  }
}
