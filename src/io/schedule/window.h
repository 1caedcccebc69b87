/* The executor cannot reach unpinned host memory beside a GPU. A window is a pinned copy of just
 * those pieces of such an array's tile that one plan moves. All of it is local. */
#ifndef TESS_IO_SCHEDULE_WINDOW_H
#define TESS_IO_SCHEDULE_WINDOW_H

#include "array/array.h"

typedef struct tess_window {
  tess_move_side side; /* its buffer is held */
  tess_copy *copies;   /* between the array and the buffer, the way that the values go */
  int64_t copy_count;
} tess_window;

/* Points the plan's pieces on the array's side into a new window. The plan is the caller's own, and
 * has one stage, in which each piece is a row-major range of the array's tile. */
tess_window tess_window_open(const tess_array *array, tess_plan *plan, bool is_target);

/* Fills a source's window before the move, or empties a target's once the device has finished. */
void tess_window_copy(const tess_window *window, const tess_array *array);

void tess_window_clear(tess_window *window);

#endif
