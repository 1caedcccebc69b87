/* The queues, under one lock, and the threads. */
#include "io/crew.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

#include "core/status.h"
#include "io/disk.h"

typedef struct worker {
  tess_crew *crew;
  pthread_t thread;
  char *bounce;
  bool busy;
  tess_lane lane;
  int64_t index;
} worker;

struct tess_crew {
  tess_crew_work *work;
  void *owner;
  int threads;

  pthread_mutex_t lock; /* of all below */
  pthread_cond_t work_offered, work_done;
  worker workers[TESS_MOST_THREADS]; /* without threads, the caller is the first */
  int64_t offered[TESS_LANES], taken[TESS_LANES];
  bool stops;
  tess_status status;
  char message[TESS_MESSAGE_BYTES];
};

static void unlock(tess_crew **crew) { pthread_mutex_unlock(&(*crew)->lock); }
#define LOCKED(crew) \
  __attribute__((cleanup(unlock))) tess_crew *locked = (pthread_mutex_lock(&(crew)->lock), (crew))

tess_crew *tess_crew_create(tess_crew_work *work, void *owner) {
  tess_crew *crew = TESS_NEW(tess_crew, 1);
  crew->work = work;
  crew->owner = owner;
  for (int i = 0; i < TESS_MOST_THREADS; i++) crew->workers[i].crew = crew;
  pthread_mutex_init(&crew->lock, NULL);
  pthread_cond_init(&crew->work_offered, NULL);
  pthread_cond_init(&crew->work_done, NULL);
  return crew;
}

static void stop(tess_crew *crew) {
  LOCKED(crew);
  crew->stops = true;
  pthread_cond_broadcast(&crew->work_offered);
}

void tess_crew_free(tess_crew *crew) {
  stop(crew);
  for (int i = 0; i < crew->threads; i++) pthread_join(crew->workers[i].thread, NULL);
  for (int i = 0; i < TESS_MOST_THREADS; i++) free(crew->workers[i].bounce);
  pthread_mutex_destroy(&crew->lock);
  pthread_cond_destroy(&crew->work_offered);
  pthread_cond_destroy(&crew->work_done);
  free(crew);
}

static int64_t done_of(const tess_crew *crew, tess_lane lane) {
  int64_t done = crew->taken[lane];
  for (const worker *each = crew->workers; each < crew->workers + TESS_MOST_THREADS; each++) {
    if (each->busy && each->lane == lane) done = tess_least(done, each->index);
  }
  return done;
}

static tess_status check_memory(const void *memory, int64_t bytes) {
  if (memory) return TESS_OK;
  return tess_fail(TESS_ERROR_MEMORY, "out of host memory for %" PRId64 " bytes of a file", bytes);
}

tess_status tess_crew_scratch(int64_t bytes, char **scratch) {
  *scratch = malloc((size_t)bytes);
  return check_memory(*scratch, bytes);
}

/* One huge page is one piece of a disk's request, where small ones would be hundreds. */
static tess_status make_bounce(worker *self) {
  enum { HUGE_PAGE_BYTES = 2 << 20 };
  _Static_assert((int)TESS_TILE_BYTES <= HUGE_PAGE_BYTES, "a huge page holds the buffer");
  if (self->bounce) return TESS_OK;
  self->bounce = aligned_alloc(HUGE_PAGE_BYTES, HUGE_PAGE_BYTES);
  TESS_TRY(check_memory(self->bounce, HUGE_PAGE_BYTES));
  madvise(self->bounce, HUGE_PAGE_BYTES, MADV_HUGEPAGE); /* only advice */
  return TESS_OK;
}

/* Under the lock, which it lets go of meanwhile. */
static void work_once(worker *self, tess_lane lane) {
  tess_crew *crew = self->crew;
  self->lane = lane;
  self->index = crew->taken[lane]++;
  if (crew->status == TESS_OK) {
    self->busy = true;
    pthread_mutex_unlock(&crew->lock);
    tess_status status = make_bounce(self);
    if (status == TESS_OK) status = crew->work(crew->owner, lane, self->index, self->bounce);
    pthread_mutex_lock(&crew->lock);
    self->busy = false;
    if (status != TESS_OK && crew->status == TESS_OK) {
      crew->status = status;
      snprintf(crew->message, sizeof crew->message, "%s", tess_last_error());
    }
  }
  pthread_cond_signal(&crew->work_done);
}

static void *run_thread(void *argument) {
  worker *self = argument;
  tess_crew *crew = self->crew;
  LOCKED(crew);
  while (!crew->stops) {
    tess_lane lane = 0;
    while (lane < TESS_LANES && crew->taken[lane] == crew->offered[lane]) lane++;
    if (lane < TESS_LANES) {
      work_once(self, lane);
    } else {
      pthread_cond_wait(&crew->work_offered, &crew->lock);
    }
  }
  return NULL;
}

/* The program's signals are not a thread's to handle, but its own faults are. */
tess_status tess_crew_start(tess_crew *crew, int threads) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int code = 0;
  while (code == 0 && crew->threads < threads) {
    worker *next = &crew->workers[crew->threads];
    code = pthread_create(&next->thread, NULL, run_thread, next);
    crew->threads += code == 0;
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  errno = code;
  return code == 0 ? TESS_OK : tess_fail_errno("cannot start a thread");
}

void tess_crew_offer(tess_crew *crew, tess_lane lane, int64_t count) {
  LOCKED(crew);
  if (count > crew->offered[lane]) pthread_cond_broadcast(&crew->work_offered);
  crew->offered[lane] = count;
}

void tess_crew_await(tess_crew *crew, tess_lane lane, int64_t count) {
  LOCKED(crew);
  while (done_of(crew, lane) < tess_least(count, crew->offered[lane])) {
    if (crew->threads > 0) {
      pthread_cond_wait(&crew->work_done, &crew->lock);
    } else {
      work_once(&crew->workers[0], lane);
    }
  }
}

void tess_crew_keep_pace(tess_crew *crew, tess_lane lane, int64_t count) {
  if (crew->threads == 0) tess_crew_await(crew, lane, count);
}

int64_t tess_crew_done(tess_crew *crew, tess_lane lane) {
  LOCKED(crew);
  return done_of(crew, lane);
}

bool tess_crew_is_idle(tess_crew *crew) {
  LOCKED(crew);
  for (tess_lane lane = 0; lane < TESS_LANES; lane++) {
    if (done_of(crew, lane) < crew->offered[lane]) return false;
  }
  return true;
}

tess_status tess_crew_status(tess_crew *crew) {
  LOCKED(crew);
  return crew->status == TESS_OK ? TESS_OK : tess_fail(crew->status, "%s", crew->message);
}

tess_status tess_crew_finish(tess_crew *crew) {
  for (tess_lane lane = 0; lane < TESS_LANES; lane++) tess_crew_await(crew, lane, INT64_MAX);
  return tess_crew_status(crew);
}
