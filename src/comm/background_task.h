/* Work that runs in a thread of its own, and talks to the other ranks over a background comm. */
#ifndef TESS_COMM_BACKGROUND_TASK_H
#define TESS_COMM_BACKGROUND_TASK_H

#include "comm/comm.h"

typedef struct tess_background_task tess_background_task;

/* Runs in the task's thread after its work, even if a fault has cut that short. */
typedef void tess_task_ending(void *argument, tess_status status, const char *message);

/* Local, but every rank starts its tasks in one order. The tasks of one comm run one at a time in
 * that order, so each has the comm to itself. */
tess_background_task *tess_background_task_start(tess_comm *background,
                                                 tess_status (*work)(void *argument),
                                                 tess_task_ending *ending, void *argument);

/* Local. Waits for the task, frees it, and gives its status, whose message becomes this thread's.
 * The other ranks' tasks run by themselves, so this does not depend on what their callers do. */
tess_status tess_background_task_join(tess_background_task *task);

#endif
