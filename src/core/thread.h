/* Tessera's own threads. */
#ifndef TESS_CORE_THREAD_H
#define TESS_CORE_THREAD_H

#include <pthread.h>

/* The thread takes none of the program's signals. A failure is a fault, and names `purpose`. */
pthread_t tess_thread_start(void *(*run)(void *argument), void *argument, const char *purpose);

/* Holds a mutex until the block ends, even if a fault unwinds it. */
static inline void tess_unlock(pthread_mutex_t *const *mutex) { pthread_mutex_unlock(*mutex); }
#define TESS_LOCK(mutex)                                                             \
  __attribute__((cleanup(tess_unlock))) pthread_mutex_t *const held_mutex = (mutex); \
  pthread_mutex_lock(held_mutex)

#endif
