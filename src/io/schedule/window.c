/* Pieces lie end to end in a window, so the strides of a contiguous tile hold in each. */
#include "io/schedule/window.h"

#include "device/staging.h"

typedef struct piece_list {
  tess_piece **items;
  int64_t count, elements;
} piece_list;

static void add_piece(piece_list *list, tess_piece *piece) {
  *TESS_PUSH(list->items, list->count) = piece;
  list->elements += tess_shape_count(piece->shape);
}

static piece_list pieces_in_tile(tess_stage *stage, int rank, bool is_target) {
  piece_list list = {0};
  for (int64_t i = 0; i < stage->receive_count; i++) {
    if (is_target || stage->receives[i].peer == rank) add_piece(&list, &stage->receives[i]);
  }
  for (int64_t i = 0; !is_target && i < stage->send_count; i++) add_piece(&list, &stage->sends[i]);
  return list;
}

tess_window tess_window_open(const tess_array *array, tess_plan *plan, bool is_target) {
  tess_context *ctx = tess_context_of(array);
  const int64_t size = tess_dtype_size(array->dtype);
  const piece_list pieces = pieces_in_tile(&plan->stages[0], ctx->rank, is_target);
  tess_buffer *buffer = tess_buffer_create(ctx->device, TESS_SPACE_PINNED, pieces.elements * size);
  const tess_window window = {
      .side = {.buffer = buffer, .tile = tess_strided_row_major(buffer->data, array->layout.shape)},
      .copies = TESS_NEW(tess_copy, pieces.count),
      .copy_count = pieces.count};
  const tess_strided tile = tess_array_strided(array);
  int64_t used = 0;
  for (int64_t i = 0; i < pieces.count; i++) {
    const tess_shape shape = pieces.items[i]->shape;
    tess_corner *corner = is_target ? &pieces.items[i]->target : &pieces.items[i]->source;
    const tess_strided in_array = tess_strided_at(&tile, shape.ndim, corner->start, size);
    const tess_strided in_window = tess_strided_row_major(buffer->data + used * size, shape);
    window.copies[i] = is_target ? (tess_copy){shape, in_array, in_window}
                                 : (tess_copy){shape, in_window, in_array};
    *corner = (tess_corner){.offset = used};
    used += tess_shape_count(shape);
  }
  free(pieces.items);
  return window;
}

void tess_window_copy(const tess_window *window, const tess_array *array) {
  if (window->copy_count == 0) return;
  tess_context_of(array)->device->host_kernels->copy(NULL, tess_dtype_size(array->dtype),
                                                     window->copies, window->copy_count);
}

void tess_window_clear(tess_window *window) {
  tess_drop(window->side.buffer);
  free(window->copies);
  *window = (tess_window){0};
}
