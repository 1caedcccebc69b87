/* The thread that ends a job which is stuck inside CUDA. */
#include "comm/transport/nccl/watchdog.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/memory.h"
#include "core/thread.h"
#include "device/cuda/gpu.h"

enum { TICK_MILLISECONDS = 250 };

struct tess_watchdog {
  const void *context;
  double timeout;
  void (*check)(void *argument);
  void *argument;
  int stop; /* an eventfd */
  pthread_t thread;
};

static void look_for_faults(void *self, double held_up) {
  const tess_watchdog *watchdog = self;
  watchdog->check(watchdog->argument);
  if (watchdog->timeout == 0 || held_up <= watchdog->timeout) return;
  tess_fatal(TESS_ERROR_TIMEOUT,
             "waited for the GPU to take more work for more than %g s (TESSERA_TIMEOUT)",
             watchdog->timeout);
}

static void *watch(void *self) {
  const tess_watchdog *watchdog = self;
  while (poll(&(struct pollfd){watchdog->stop, POLLIN}, 1, TICK_MILLISECONDS) <= 0) {
    tess_cuda_if_held_up(watchdog->context, look_for_faults, self);
  }
  return NULL;
}

tess_watchdog *tess_watchdog_start(double timeout, void (*check)(void *argument), void *argument) {
  tess_watchdog *watchdog = TESS_NEW(tess_watchdog, 1);
  *watchdog =
      (tess_watchdog){tess_cuda_route().owner, timeout, check, argument, eventfd(0, EFD_CLOEXEC)};
  if (watchdog->stop < 0) tess_fatal(TESS_ERROR_COMMUNICATION, "cannot make an eventfd for NCCL");
  watchdog->thread = tess_thread_start(watch, watchdog, "NCCL");
  return watchdog;
}

void tess_watchdog_stop(tess_watchdog *watchdog) {
  eventfd_write(watchdog->stop, 1);
  pthread_join(watchdog->thread, NULL);
  close(watchdog->stop);
  free(watchdog);
}
