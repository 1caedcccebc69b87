/* The memory that a move reads or writes on this rank. */
#ifndef TESS_MOVE_SIDE_H
#define TESS_MOVE_SIDE_H

#include "device/device.h"

/* Memory of any kind, under one set of strides. Each corner of a piece names the block that it lies
 * in. A block is cast if its dtype is not the one that its pieces have in messages. */
typedef struct tess_move_block {
  tess_strided tile;
  tess_dtype dtype;
  tess_space space;
  tess_buffer *buffer; /* which the move holds; or NULL */
} tess_move_block;

typedef struct tess_move_blocks {
  const tess_move_block *items;
  int64_t count;
} tess_move_blocks;

/* One array as a side of a move, which makes it a list of one block. Its buffer is device or pinned
 * memory; NULL where the rank has no tile. The flags are the same on every rank. */
typedef struct tess_move_side {
  tess_buffer *buffer;
  tess_strided tile;
  bool flat;   /* contiguous row-major tiles, in device memory: fit for a native collective */
  bool pooled; /* from the pool, so that neighbours can read it in place */
} tess_move_side;

#endif
