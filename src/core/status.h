/* Failures: the thread's message, early returns of NULL, and faults that end the job. */
#ifndef TESS_CORE_STATUS_H
#define TESS_CORE_STATUS_H

#include <tessera/core.h>

enum { TESS_MESSAGE_BYTES = 16384 };

/* Puts words in front of the current message, as "words: message", and returns its status. */
tess_status tess_fail_within(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* How many failures this thread has had. It tells a new message from an old one. */
uint64_t tess_failure_count(void);

/* tess_last_error, but the failure does not count as handled for having been read. */
const char *tess_failure_message(void);

/* What a call returns when it is handed NULL: the earlier failure's status, its message kept. If
 * the program has handled that failure (see tessera/core.h), the NULL is a failure of its own. */
tess_status tess_passed_null(void);

/* A NULL is being returned for the last failure, so that is not handled yet, whoever has read it.
 */
void tess_failure_pass_on(void);

/* Whether the last failure can be the one that a program's `status` stands for. */
bool tess_failure_explains(tess_status status);

/* Brackets a public call, so that those which succeed are known. Leaving takes what entering gave.
 */
typedef struct tess_call_mark {
  bool open;
  uint64_t failures, nulls; /* the counts as it began */
} tess_call_mark;
tess_call_mark tess_failures_enter_call(void);
void tess_failures_leave_call(tess_call_mark outer);

/* tess_fail for a function that returns a handle. */
#define TESS_REFUSE(...) (tess_fail(__VA_ARGS__), NULL)

/* TESS_TRY for a function that returns a handle. */
#define TESS_TRY_HANDLE(call)           \
  do {                                  \
    if ((call) != TESS_OK) return NULL; \
  } while (0)

/* A fault in the middle of a step, which the other ranks cannot be told of. It ends the job
 * or, where the thread has a catch point, unwinds to that: see unwind.h. */
__attribute__((noreturn, format(printf, 2, 3))) void tess_fatal(tess_status status,
                                                                const char *format, ...);

/* Who ends the job for this thread's faults. Without a route, the process prints and exits. */
typedef struct tess_fault_route {
  void (*end_job)(void *owner, tess_status status, const char *operation, const char *message);
  void *owner;
  const char *operation;
} tess_fault_route;

/* Installs a route and returns the one that it replaces. */
tess_fault_route tess_route_faults(tess_fault_route route);

/* For any thread's faults that have no route, as in a local call, which opens no frame. */
void tess_route_stray_faults(void (*end_job)(tess_status status, const char *message));

#endif
