/* A CUDA call can block: a launch does once its stream is full. Behind NCCL work that will never
 * end, the rank would then poll for no error and keep no deadline. A thread does both for it. */
#ifndef TESS_COMM_TRANSPORT_NCCL_WATCHDOG_H
#define TESS_COMM_TRANSPORT_NCCL_WATCHDOG_H

typedef struct tess_watchdog tess_watchdog;

/* Watches the context that this thread's faults are routed to. While that is held up in CUDA,
 * `check` is called now and then from the watchdog's thread, and may end the job. */
tess_watchdog *tess_watchdog_start(double timeout, void (*check)(void *argument), void *argument);
void tess_watchdog_stop(tess_watchdog *watchdog);

#endif
