/* The unwinder is the one that pthread_exit uses. It runs cleanup attributes only in code that is
 * compiled with -fexceptions, and the last that it runs is the catch point's own, which jumps. */
#include "core/unwind.h"

#include <stdlib.h>

static _Thread_local tess_catch_point *innermost;

tess_catch_point *tess_catcher(void) { return innermost; }

void tess_catch_arm(tess_catch_point *point,
                    void (*note)(void *owner, tess_status status, const char *message),
                    void *owner) {
  point->armed = true;
  point->unwinding = false;
  point->note = note;
  point->owner = owner;
  point->outer = innermost;
  innermost = point;
}

void tess_catch_disarm(tess_catch_point *point) {
  innermost = point->outer;
  point->armed = false;
  if (point->unwinding) longjmp(point->landing, 1);
}

static _Unwind_Reason_Code keep_unwinding(int version, _Unwind_Action actions,
                                          _Unwind_Exception_Class kind,
                                          struct _Unwind_Exception *exception,
                                          struct _Unwind_Context *frame, void *argument) {
  (void)version, (void)kind, (void)exception, (void)frame, (void)argument;
  if (actions & _UA_END_OF_STACK) abort(); /* some frame on the way has no unwind table */
  return _URC_NO_REASON;
}

void tess_unwind(tess_status status) {
  innermost->status = status;
  innermost->unwinding = true;
  innermost->exception = (struct _Unwind_Exception){0};
  _Unwind_ForcedUnwind(&innermost->exception, keep_unwinding, NULL);
  abort();
}

tess_status tess_run_catching(tess_status (*work)(void *argument), void *argument,
                              void (*note)(void *owner, tess_status status, const char *message),
                              void *owner) {
  TESS_CATCH_POINT(point);
  tess_catch_arm(&point, note, owner);
  /* NOLINTBEGIN(clang-analyzer-core.StackAddressEscape): the point's cleanup forgets it */
  if (setjmp(point.landing)) return point.status;
  return work(argument);
  /* NOLINTEND(clang-analyzer-core.StackAddressEscape) */
}

tess_catch_point *tess_catch_suspend(void) {
  tess_catch_point *point = innermost;
  innermost = NULL;
  return point;
}

void tess_catch_resume(tess_catch_point *const *point) { innermost = *point; }
