/* Queues of one rank's disk work, and the threads that do it. With no threads, the caller does the
 * work when it waits for it. A thread calls neither MPI nor HDF5, and touches no handle. After a
 * failure the rest of the work is passed over, and counts as done. */
#ifndef TESS_IO_STORAGE_THREAD_POOL_H
#define TESS_IO_STORAGE_THREAD_POOL_H

#include <tessera/core.h>

#include "core/memory.h"

/* In the order in which threads take from them: the buffers of staged requests are wanted back. */
typedef enum tess_lane { TESS_LANE_STAGED, TESS_LANE_OWN, TESS_LANE_FLUSH, TESS_LANES } tess_lane;

/* Enough requests in flight to keep a disk busy while others are being hashed. */
enum { TESS_MOST_THREADS = 8 };

/* `bounce` is the worker's own, a chunk's room that begins on a line. */
typedef tess_status tess_thread_pool_work(void *owner, tess_lane lane, int64_t index, char *bounce);

/* For work's own scratch, which it frees. A fault would end the job from a thread that may not call
 * MPI, so this gives TESS_ERROR_MEMORY where tess_allocate would not return. */
tess_status tess_thread_pool_scratch(int64_t bytes, char **scratch);

typedef struct tess_thread_pool tess_thread_pool;
tess_thread_pool *tess_thread_pool_create(tess_thread_pool_work *work, void *owner);
tess_status tess_thread_pool_start(tess_thread_pool *pool, int threads);

/* Work needs a turn at the disk to begin, and keeps it until it ends or passes it on. There is a
 * turn for every thread, unless they are limited before the start. */
void tess_thread_pool_limit_turns(tess_thread_pool *pool, int turns);

/* For work that needs the disk no more. Outside a pool's threads it does nothing. */
void tess_thread_pool_pass_turn(void);

/* It waits for the work in hand, and no more. */
void tess_thread_pool_free(tess_thread_pool *pool);
TESS_DEFINE_AUTO(tess_thread_pool, tess_thread_pool_free)

/* The first `count` of a lane may be worked on. */
void tess_thread_pool_offer(tess_thread_pool *pool, tess_lane lane, int64_t count);

/* Until the first `count` of a lane are done, or all of it that has been offered. Only one thread
 * may wait at a time. */
void tess_thread_pool_await(tess_thread_pool *pool, tess_lane lane, int64_t count);

/* The same, if there are no threads to get on with it meanwhile. */
void tess_thread_pool_keep_pace(tess_thread_pool *pool, tess_lane lane, int64_t count);

/* How many from the start of a lane are done; and whether all that has been offered is. */
int64_t tess_thread_pool_done(tess_thread_pool *pool, tess_lane lane);
bool tess_thread_pool_is_idle(tess_thread_pool *pool);

/* The first failure so far, whose message becomes the calling thread's. */
tess_status tess_thread_pool_status(tess_thread_pool *pool);

/* Awaits every lane, and gives the status. */
tess_status tess_thread_pool_finish(tess_thread_pool *pool);

#endif
