/* The thread counts its own short sleeps, not the clock, so a job that is suspended does not use up
 * its timeout. */
#include "comm/link/deadline.h"

#include <semaphore.h>
#include <time.h>

#include "core/memory.h"
#include "core/status.h"
#include "core/thread.h"

enum { TICKS_PER_SECOND = 8, NANOSECONDS = 1000000000 };

struct tess_deadline {
  pthread_t thread;
  sem_t stop;
  pthread_mutex_t lock; /* of all below */
  const char *what;     /* NULL while it is clear */
  double seconds;
  int64_t ticks; /* since it was set; the first may have come at once */
  tess_fault_route route;
};

static bool is_stopped_within_tick(tess_deadline *deadline) {
  struct timespec end;
  clock_gettime(CLOCK_REALTIME, &end);
  end.tv_nsec += NANOSECONDS / TICKS_PER_SECOND;
  end.tv_sec += end.tv_nsec / NANOSECONDS;
  end.tv_nsec %= NANOSECONDS;
  return sem_timedwait(&deadline->stop, &end) == 0;
}

/* It ends the job with the lock held, so a call that returns just then goes no further. */
static void *keep(void *self) {
  tess_deadline *deadline = self;
  while (!is_stopped_within_tick(deadline)) {
    pthread_mutex_lock(&deadline->lock);
    if (deadline->what && (double)deadline->ticks++ > deadline->seconds * TICKS_PER_SECOND) {
      tess_route_faults(deadline->route);
      tess_fatal(TESS_ERROR_TIMEOUT,
                 "waited for %s for more than %g s (TESSERA_TIMEOUT), in a callback of the link",
                 deadline->what, deadline->seconds);
    }
    pthread_mutex_unlock(&deadline->lock);
  }
  return NULL;
}

tess_deadline *tess_deadline_create(void) {
  tess_deadline *deadline = TESS_NEW(tess_deadline, 1);
  sem_init(&deadline->stop, 0, 0);
  pthread_mutex_init(&deadline->lock, NULL);
  deadline->thread = tess_thread_start(keep, deadline, "the timeout");
  return deadline;
}

void tess_deadline_free(tess_deadline *deadline) {
  if (!deadline) return;
  sem_post(&deadline->stop);
  pthread_join(deadline->thread, NULL);
  sem_destroy(&deadline->stop);
  pthread_mutex_destroy(&deadline->lock);
  free(deadline);
}

void tess_deadline_set(tess_deadline *deadline, double seconds, const char *what) {
  pthread_mutex_lock(&deadline->lock);
  deadline->what = what;
  deadline->seconds = seconds;
  deadline->ticks = 0;
  deadline->route = tess_route_faults((tess_fault_route){0});
  tess_route_faults(deadline->route);
  pthread_mutex_unlock(&deadline->lock);
}

void tess_deadline_clear(tess_deadline *deadline) { tess_deadline_set(deadline, 0, NULL); }
