/* The memory that a move reads or writes on this rank. */
#ifndef TESS_MOVE_SIDE_H
#define TESS_MOVE_SIDE_H

#include "device/device.h"

/* One side of a move. Its buffer is device or pinned memory; NULL where the rank has no tile. The
 * flags are the same on every rank. */
typedef struct tess_move_side {
  tess_buffer *buffer;
  tess_strided tile;
  bool flat;   /* contiguous row-major tiles, in device memory: fit for a native collective */
  bool pooled; /* from the pool, so that node peers can read it in place */
} tess_move_side;

#endif
