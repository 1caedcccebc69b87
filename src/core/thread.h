/* Tessera's own threads. */
#ifndef TESS_CORE_THREAD_H
#define TESS_CORE_THREAD_H

#include <pthread.h>

/* The thread takes none of the program's signals. A failure ends the job, and names `purpose`. */
pthread_t tess_thread_start(void *(*run)(void *argument), void *argument, const char *purpose);

#endif
