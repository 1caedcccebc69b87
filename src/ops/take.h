/* What tess_take and an embedding share. */
#ifndef TESS_OPS_TAKE_H
#define TESS_OPS_TAKE_H

#include "ops/operand.h"

typedef struct tess_picking {
  int axis;
  int table; /* which operand it is; the indices are the other */
  bool wraps;
} tess_picking;

/* Collective and tracked. `arrays` are the table and the indices, in the caller's order. */
tess_array *tess_pick(const char *operation, tess_array *const *arrays, tess_picking how);

#endif
