/* Tessera's own threads. */
#include "core/thread.h"

#include <signal.h>
#include <string.h>

#include "core/status.h"

pthread_t tess_thread_start(void *(*run)(void *argument), void *argument, const char *purpose) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const int error = pthread_create(&thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error != 0) {
    tess_fatal(TESS_ERROR_MEMORY, "cannot start a thread for %s: %s", purpose, strerror(error));
  }
  return thread;
}
