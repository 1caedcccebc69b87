/* One sweep over the address ranges, in the order of their starts. */
#include "io/state/memory_uses.h"

#include "core/integer.h"
#include "core/status.h"

void tess_memory_uses_add(tess_memory_uses *uses, const char *name, const tess_move_block *block,
                          tess_shape shape, bool written) {
  int64_t lowest = 0, highest = 0;
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t reach = (shape.dims[axis] - 1) * block->tile.strides[axis];
    lowest += tess_least(reach, 0);
    highest += tess_most(reach, 0);
  }
  if (highest - lowest + 1 != tess_shape_count(shape)) lowest = highest = 0;
  const int64_t size = tess_dtype_size(block->dtype);
  const uintptr_t first = (uintptr_t)block->tile.data;
  *TESS_APPEND(*uses) = (tess_memory_use){name, first - (uintptr_t)(-lowest * size),
                                          first + (uintptr_t)((highest + 1) * size), written};
}

static int compare_starts(const void *left, const void *right) {
  const tess_memory_use *a = left, *b = right;
  return (a->start > b->start) - (a->start < b->start);
}

tess_status tess_memory_uses_check(tess_memory_uses *uses) {
  if (uses->count == 0) return TESS_OK;
  qsort(uses->items, (size_t)uses->count, sizeof *uses->items, compare_starts);
  tess_memory_use read = {0},
                  written = {0}; /* of each kind, the one that reaches furthest so far */
  for (const tess_memory_use *use = uses->items; use < uses->items + uses->count; use++) {
    const tess_memory_use *other = use->written ? &read : &written;
    if (use->start < other->stop) {
      return tess_fail(TESS_ERROR_ARGUMENT,
                       "the source's \"%s\" shares memory with the target's \"%s\", and would be "
                       "overwritten before it is read",
                       (use->written ? other : use)->name, (use->written ? use : other)->name);
    }
    tess_memory_use *furthest = use->written ? &written : &read;
    if (use->stop > furthest->stop) *furthest = *use;
  }
  return TESS_OK;
}
