/* Finds caller's memory that one call would both read and write, which would give wrong values.
 *
 * Blocks with gaps may interleave without sharing an element, as two columns of a matrix do. So
 * only the first element of such a block is looked at, and all of any other. */
#ifndef TESS_IO_STATE_MEMORY_USES_H
#define TESS_IO_STATE_MEMORY_USES_H

#include "move/side.h"

typedef struct tess_memory_use {
  const char *name; /* borrowed */
  uintptr_t start, stop;
  bool written;
} tess_memory_use;

typedef TESS_VECTOR(tess_memory_use) tess_memory_uses;

/* The shape is not empty. */
void tess_memory_uses_add(tess_memory_uses *uses, const char *name, const tess_move_block *block,
                          tess_shape shape, bool written);

/* Local. The failure names both entries. */
tess_status tess_memory_uses_check(tess_memory_uses *uses);

#endif
