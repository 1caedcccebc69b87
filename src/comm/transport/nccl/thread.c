/* The transport's own threads. */
#include "comm/transport/nccl/thread.h"

#include <signal.h>
#include <string.h>

#include "core/status.h"

pthread_t tess_nccl_thread_start(void *(*run)(void *argument), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const int error = pthread_create(&thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error != 0) {
    tess_fatal(TESS_ERROR_MEMORY, "cannot start a thread for NCCL: %s", strerror(error));
  }
  return thread;
}
