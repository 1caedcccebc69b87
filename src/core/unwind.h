/* Returning from a fault. tess_fatal does not come back to its caller. Where the thread has a catch
 * point it unwinds the stack to that, running every cleanup attribute on the way, and the function
 * that set the point returns a failure. What no cleanup attribute or scope owns is leaked. */
#ifndef TESS_CORE_UNWIND_H
#define TESS_CORE_UNWIND_H

#include <setjmp.h>
#include <tessera/core.h>
#include <unwind.h>

typedef struct tess_catch_point {
  bool armed;     /* it is the thread's: only then is any of the rest set */
  bool unwinding; /* to it */
  bool recovers;  /* its call has changed nothing yet when it makes an array: see array.h */
  tess_status status;
  /* Told of a fault before the stack unwinds; or NULL. It must not raise another. */
  void (*note)(void *owner, tess_status status, const char *message);
  void *owner;
  struct tess_catch_point *outer;
  struct _Unwind_Exception exception;
  jmp_buf landing;
} tess_catch_point;

/* `TESS_CATCH_POINT(point); tess_catch_arm(&point, ...); if (setjmp(point.landing)) return ...;` */
#define TESS_CATCH_POINT(name)                                    \
  __attribute__((cleanup(tess_catch_end))) tess_catch_point name; \
  name.armed = name.recovers = false

void tess_catch_arm(tess_catch_point *point,
                    void (*note)(void *owner, tess_status status, const char *message),
                    void *owner);
void tess_catch_disarm(tess_catch_point *point);
static inline void tess_catch_end(tess_catch_point *point) {
  if (point->armed) tess_catch_disarm(point);
}

/* The thread's catch point, or NULL. */
tess_catch_point *tess_catcher(void);

/* Unwinds to it, with a failure that has its message already. Nobody is told of a fault. */
__attribute__((noreturn)) void tess_unwind(tess_status status);

/* Runs `work` under a catch point of its own, and gives a fault in it as a status. */
tess_status tess_run_catching(tess_status (*work)(void *argument), void *argument,
                              void (*note)(void *owner, tess_status status, const char *message),
                              void *owner);

/* For a block that calls a function of the user's, whose frames must never be unwound. The thread
 * has no catch point until the block ends, so each call that the function makes sets its own. */
tess_catch_point *tess_catch_suspend(void);
void tess_catch_resume(tess_catch_point *const *point);
#define TESS_CALL_OUT                                                             \
  __attribute__((cleanup(tess_catch_resume))) tess_catch_point *const suspended = \
      tess_catch_suspend()

#endif
