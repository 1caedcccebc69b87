/* The queues, under one lock, and the threads. */
#include "io/storage/thread_pool.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "core/status.h"
#include "core/unwind.h"
#include "io/storage/disk.h"

typedef struct worker {
  tess_thread_pool *pool;
  pthread_t thread;
  char *bounce;
  bool busy, has_turn;
  tess_lane lane;
  int64_t index;
} worker;

struct tess_thread_pool {
  tess_thread_pool_work *work;
  void *owner;
  int threads;
  bool catches; /* as its maker does, so a fault in the work is a failure of the pool */

  pthread_mutex_t lock; /* of all below */
  pthread_cond_t work_offered, work_done;
  worker workers[TESS_MOST_THREADS]; /* without threads, the caller is the first */
  int64_t offered[TESS_LANES], taken[TESS_LANES];
  int free_turns;         /* at the disk */
  tess_lane awaited_lane; /* by the one caller that may wait, until so many are done: */
  int64_t awaited;
  bool stops;
  tess_status status;
  char message[TESS_MESSAGE_BYTES];
};

static void unlock(tess_thread_pool **pool) { pthread_mutex_unlock(&(*pool)->lock); }
#define LOCKED(pool)                                          \
  __attribute__((cleanup(unlock))) tess_thread_pool *locked = \
      (pthread_mutex_lock(&(pool)->lock), (pool))

tess_thread_pool *tess_thread_pool_create(tess_thread_pool_work *work, void *owner) {
  tess_thread_pool *pool = TESS_NEW(tess_thread_pool, 1);
  pool->work = work;
  pool->owner = owner;
  pool->free_turns = TESS_MOST_THREADS;
  pool->catches = tess_catcher() != NULL;
  for (int i = 0; i < TESS_MOST_THREADS; i++) pool->workers[i].pool = pool;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->work_offered, NULL);
  pthread_cond_init(&pool->work_done, NULL);
  return pool;
}

static void stop(tess_thread_pool *pool) {
  LOCKED(pool);
  pool->stops = true;
  pthread_cond_broadcast(&pool->work_offered);
}

void tess_thread_pool_free(tess_thread_pool *pool) {
  stop(pool);
  for (int i = 0; i < pool->threads; i++) pthread_join(pool->workers[i].thread, NULL);
  for (int i = 0; i < TESS_MOST_THREADS; i++) free(pool->workers[i].bounce);
  pthread_mutex_destroy(&pool->lock);
  pthread_cond_destroy(&pool->work_offered);
  pthread_cond_destroy(&pool->work_done);
  free(pool);
}

static int64_t done_of(const tess_thread_pool *pool, tess_lane lane) {
  int64_t done = pool->taken[lane];
  for (const worker *each = pool->workers; each < pool->workers + TESS_MOST_THREADS; each++) {
    if (each->busy && each->lane == lane) done = tess_least(done, each->index);
  }
  return done;
}

static tess_status check_memory(const void *memory, int64_t bytes) {
  if (memory) return TESS_OK;
  return tess_fail(TESS_ERROR_MEMORY, "out of host memory for %" PRId64 " bytes of a file", bytes);
}

tess_status tess_thread_pool_scratch(int64_t bytes, char **scratch) {
  *scratch = malloc((size_t)bytes);
  return check_memory(*scratch, bytes);
}

/* One huge page is one piece of a disk's request, where small ones would be hundreds. */
static tess_status make_bounce(worker *self) {
  enum { HUGE_PAGE_BYTES = 2 << 20 };
  _Static_assert((int)TESS_CHUNK_BYTES <= HUGE_PAGE_BYTES, "a huge page holds the buffer");
  if (self->bounce) return TESS_OK;
  self->bounce = aligned_alloc(HUGE_PAGE_BYTES, HUGE_PAGE_BYTES);
  TESS_TRY(check_memory(self->bounce, HUGE_PAGE_BYTES));
  madvise(self->bounce, HUGE_PAGE_BYTES, MADV_HUGEPAGE); /* only advice */
  return TESS_OK;
}

static _Thread_local worker *this_worker; /* only in a pool's own threads */

void tess_thread_pool_limit_turns(tess_thread_pool *pool, int turns) { pool->free_turns = turns; }

static void give_turn_back(worker *self) {
  self->pool->free_turns += self->has_turn;
  self->has_turn = false;
}

/* The next thread may share this core, and its request must not wait for this one's hashing. */
void tess_thread_pool_pass_turn(void) {
  if (!this_worker) return;
  tess_thread_pool *pool = this_worker->pool;
  pthread_mutex_lock(&pool->lock);
  give_turn_back(this_worker);
  pthread_mutex_unlock(&pool->lock);
  pthread_cond_signal(&pool->work_offered);
  sched_yield();
}

static tess_status do_work(void *argument) {
  worker *self = argument;
  TESS_TRY(make_bounce(self));
  return self->pool->work(self->pool->owner, self->lane, self->index, self->bounce);
}

/* Under the lock, which it lets go of meanwhile. */
static void work_once(worker *self, tess_lane lane) {
  tess_thread_pool *pool = self->pool;
  self->lane = lane;
  self->index = pool->taken[lane]++;
  if (pool->status == TESS_OK) {
    self->busy = self->has_turn = true;
    pool->free_turns--;
    pthread_mutex_unlock(&pool->lock);
    const tess_status status =
        pool->catches ? tess_run_catching(do_work, self, NULL, NULL) : do_work(self);
    pthread_mutex_lock(&pool->lock);
    self->busy = false;
    give_turn_back(self);
    if (status != TESS_OK && pool->status == TESS_OK) {
      pool->status = status;
      snprintf(pool->message, sizeof pool->message, "%s", tess_last_error());
    }
  }
  /* A caller that woke for nothing would take the core just before this thread's next request. */
  if (lane == pool->awaited_lane && done_of(pool, lane) >= pool->awaited) {
    pthread_cond_signal(&pool->work_done);
  }
}

static void *run_thread(void *argument) {
  worker *self = argument;
  tess_thread_pool *pool = self->pool;
  this_worker = self;
  LOCKED(pool);
  while (!pool->stops) {
    tess_lane lane = 0;
    while (lane < TESS_LANES && pool->taken[lane] == pool->offered[lane]) lane++;
    if (lane < TESS_LANES && pool->free_turns > 0) {
      work_once(self, lane);
    } else {
      pthread_cond_wait(&pool->work_offered, &pool->lock);
    }
  }
  return NULL;
}

/* The program's signals are not a thread's to handle, but its own faults are. */
tess_status tess_thread_pool_start(tess_thread_pool *pool, int threads) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int code = 0;
  while (code == 0 && pool->threads < threads) {
    worker *next = &pool->workers[pool->threads];
    code = pthread_create(&next->thread, NULL, run_thread, next);
    pool->threads += code == 0;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  errno = code;
  return code == 0 ? TESS_OK : tess_fail_errno("cannot start a thread");
}

void tess_thread_pool_offer(tess_thread_pool *pool, tess_lane lane, int64_t count) {
  LOCKED(pool);
  if (count > pool->offered[lane]) pthread_cond_broadcast(&pool->work_offered);
  pool->offered[lane] = count;
}

void tess_thread_pool_await(tess_thread_pool *pool, tess_lane lane, int64_t count) {
  LOCKED(pool);
  pool->awaited_lane = lane;
  pool->awaited = tess_least(count, pool->offered[lane]);
  while (done_of(pool, lane) < pool->awaited) {
    if (pool->threads > 0) {
      pthread_cond_wait(&pool->work_done, &pool->lock);
    } else {
      work_once(&pool->workers[0], lane);
    }
  }
}

void tess_thread_pool_keep_pace(tess_thread_pool *pool, tess_lane lane, int64_t count) {
  if (pool->threads == 0) tess_thread_pool_await(pool, lane, count);
}

int64_t tess_thread_pool_done(tess_thread_pool *pool, tess_lane lane) {
  LOCKED(pool);
  return done_of(pool, lane);
}

bool tess_thread_pool_is_idle(tess_thread_pool *pool) {
  LOCKED(pool);
  for (tess_lane lane = 0; lane < TESS_LANES; lane++) {
    if (done_of(pool, lane) < pool->offered[lane]) return false;
  }
  return true;
}

tess_status tess_thread_pool_status(tess_thread_pool *pool) {
  LOCKED(pool);
  return pool->status == TESS_OK ? TESS_OK : tess_fail(pool->status, "%s", pool->message);
}

tess_status tess_thread_pool_finish(tess_thread_pool *pool) {
  for (tess_lane lane = 0; lane < TESS_LANES; lane++) tess_thread_pool_await(pool, lane, INT64_MAX);
  return tess_thread_pool_status(pool);
}
