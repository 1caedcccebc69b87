/* The one executor. It runs plans in the order that they were begun, which is the same on every
 * rank, over whichever transports the context has. */
#ifndef TESS_ARRAY_EXECUTOR_H
#define TESS_ARRAY_EXECUTOR_H

#include "array/context.h"
#include "comm/transport/shared_memory.h"

/* One side of a move. Its buffer is device or pinned memory; NULL where the rank has no tile. The
 * flags are the same on every rank. */
typedef struct tess_move_side {
  tess_buffer *buffer;
  tess_strided tile;
  bool flat;   /* contiguous row-major tiles, in device memory: fit for a native collective */
  bool pooled; /* from the pool, so that node peers can read it in place */
} tess_move_side;

typedef struct tess_move tess_move;

/* Collective. The move holds the plan and both buffers until it is dropped, and neither may be
 * written before it is waited for. It sees all that the compute queue has been given so far. The
 * caller holds one reference. */
tess_move *tess_move_begin(tess_context *ctx, const tess_plan *plan, tess_dtype dtype,
                           const tess_move_side *source, const tess_move_side *target);

/* Local. After it, the compute queue sees the result and the move has let go of its buffers. On a
 * GPU the host sees pinned memory after tess_device_finish. */
void tess_move_wait(tess_move *move);

/* Both in one. */
void tess_move_run(tess_context *ctx, const tess_plan *plan, tess_dtype dtype,
                   const tess_move_side *source, const tess_move_side *target);

typedef struct tess_executor tess_executor;
tess_executor *tess_executor_create(tess_context *ctx);
void tess_executor_advance(tess_executor *executor);
/* Waits for every move in flight. */
void tess_executor_drain(tess_executor *executor);
void tess_executor_free(tess_executor *executor);

#endif
