/* The transport's own threads. */
#ifndef TESS_COMM_TRANSPORT_NCCL_THREAD_H
#define TESS_COMM_TRANSPORT_NCCL_THREAD_H

#include <pthread.h>

/* The thread takes none of the program's signals. A failure ends the job. */
pthread_t tess_nccl_thread_start(void *(*run)(void *argument), void *argument);

#endif
