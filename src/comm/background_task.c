/* The queue of background tasks, and their threads. */
#include "comm/background_task.h"

#include <stdio.h>

#include "core/status.h"
#include "core/thread.h"
#include "core/unwind.h"

struct tess_background_task {
  tess_comm *comm;
  tess_status (*work)(void *argument);
  tess_task_ending *ending;
  void *argument;
  tess_fault_route route;
  pthread_t thread;
  tess_background_task *next;
  tess_status status;
  char message[TESS_MESSAGE_BYTES];
};

/* The tasks of all contexts that have not ended, the oldest first. */
static tess_background_task *queue;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t task_ended = PTHREAD_COND_INITIALIZER;

/* The pointer that leads to the task, or with NULL the one at the end of the queue. */
static tess_background_task **place_of(const tess_background_task *task) {
  tess_background_task **place = &queue;
  while (*place != task) place = &(*place)->next;
  return place;
}

static bool has_turn(const tess_background_task *task) {
  const tess_background_task *first = queue;
  while (first->comm != task->comm) first = first->next;
  return first == task;
}

/* The caller's next call finds the fault in the context, and its wait for this task has it too. */
static void note_fault(void *owner, tess_status status, const char *message) {
  const tess_comm *comm = owner;
  char cause[TESS_CAUSE_BYTES];
  snprintf(cause, sizeof cause, "rank %d, in %s: %s", comm->rank, comm->operation, message);
  tess_fault_record(comm->fault, status, cause);
  tess_comm_tell_peers(comm);
}

static void *run(void *argument) {
  tess_background_task *task = argument;
  tess_route_faults(task->route);
  pthread_mutex_lock(&queue_lock);
  while (!has_turn(task)) pthread_cond_wait(&task_ended, &queue_lock);
  pthread_mutex_unlock(&queue_lock);

  task->status = task->comm->fault
                     ? tess_run_catching(task->work, task->argument, note_fault, task->comm)
                     : task->work(task->argument);
  if (task->status != TESS_OK)
    snprintf(task->message, sizeof task->message, "%s", tess_last_error());
  task->ending(task->argument, task->status, task->message);

  pthread_mutex_lock(&queue_lock);
  *place_of(task) = task->next;
  pthread_cond_broadcast(&task_ended);
  pthread_mutex_unlock(&queue_lock);
  return NULL;
}

tess_background_task *tess_background_task_start(tess_comm *background,
                                                 tess_status (*work)(void *argument),
                                                 tess_task_ending *ending, void *argument) {
  TESS_AUTO_FREE tess_background_task *task = TESS_NEW(tess_background_task, 1);
  task->comm = background;
  task->work = work;
  task->ending = ending;
  task->argument = argument;
  /* A fault in the thread ends the job as one in the call that started it would. */
  task->route = tess_route_faults((tess_fault_route){0});
  tess_route_faults(task->route);
  task->route.operation = background->operation;

  /* A task whose thread cannot start must not join the queue, or keep it locked. */
  TESS_LOCK(&queue_lock);
  task->thread = tess_thread_start(run, task, "work in the background");
  *place_of(NULL) = task;
  return TESS_TAKE(task);
}

tess_status tess_background_task_join(tess_background_task *task) {
  TESS_AUTO_FREE tess_background_task *ended = task;
  pthread_join(ended->thread, NULL);
  return ended->status == TESS_OK ? TESS_OK : tess_fail(ended->status, "%s", ended->message);
}
