/* Failures: the thread's message, and faults that end the job. */
#include "core/status.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"
#include "core/unwind.h"

static _Thread_local tess_status last_status;
static _Thread_local char last_message[TESS_MESSAGE_BYTES];
static _Thread_local uint64_t failure_count;
static _Thread_local tess_fault_route current_route;

/* A NULL carries no cause, so these tell whether the last failure can still be the one behind it.
 */
static _Thread_local struct {
  bool message_read, status_read;
  bool followed; /* by a call that succeeded */
  bool doubted;  /* the message says that it may not be the cause */
} since_failure;
static _Thread_local uint64_t nulls_passed;
static _Thread_local tess_call_mark current_call;

const char *tess_version(void) { return TESSERA_VERSION; }

const char *tess_failure_message(void) {
  return last_status == TESS_OK ? "no error" : last_message;
}

const char *tess_last_error(void) {
  since_failure.message_read = true;
  return tess_failure_message();
}

/* Within a call, the status is read to pass it on. */
tess_status tess_last_status(void) {
  if (!current_call.open) since_failure.status_read = true;
  return last_status;
}

tess_call_mark tess_failures_enter_call(void) {
  const tess_call_mark outer = current_call;
  current_call = (tess_call_mark){true, failure_count, nulls_passed};
  return outer;
}

void tess_failures_leave_call(tess_call_mark outer) {
  const bool failed = failure_count != current_call.failures || nulls_passed != current_call.nulls;
  if (!failed) since_failure.followed = true;
  current_call = outer;
}

static bool is_of_current_call(void) {
  return current_call.open && failure_count != current_call.failures;
}

static bool was_seen_and_left_behind(void) {
  return since_failure.followed && (since_failure.message_read || since_failure.status_read);
}

bool tess_failure_explains(tess_status status) {
  return status == last_status && !was_seen_and_left_behind();
}

uint64_t tess_failure_count(void) { return failure_count; }

/* The arguments may point into the message itself, so it is formatted elsewhere first. */
__attribute__((format(printf, 2, 0))) static void record(tess_status status, const char *format,
                                                         va_list arguments) {
  char raw[TESS_MESSAGE_BYTES];
  vsnprintf(raw, sizeof raw, format, arguments);
  tess_escape(last_message, sizeof last_message, raw);
  last_status = status;
  failure_count++;
  memset(&since_failure, 0, sizeof since_failure);
}

tess_status tess_fail(tess_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(status, format, arguments);
  va_end(arguments);
  return status;
}

static tess_status fail_on_null(void) {
  return tess_fail(TESS_ERROR_ARGUMENT, "a call was handed NULL where it needs a value");
}

tess_status tess_fail_within(const char *format, ...) {
  char words[TESS_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(words, sizeof words, format, arguments);
  va_end(arguments);
  if (last_status == TESS_OK) fail_on_null();
  return tess_fail(last_status, "%s: %s", words, last_message);
}

/* Calls that succeeded since an unseen failure may be other branches of its chain, or the work of
 * a program that tested for NULL and went on. Nothing tells which, so the message names both. */
static void add_doubt(void) {
  const size_t length = strlen(last_message);
  snprintf(last_message + length, sizeof last_message - length,
           " (or, if that failure was handled: a later call was handed NULL)");
  since_failure.doubted = true;
}

void tess_failure_pass_on(void) {
  since_failure.message_read = since_failure.status_read = since_failure.followed = false;
}

tess_status tess_passed_null(void) {
  nulls_passed++;
  if (last_status == TESS_OK) return fail_on_null();
  if (!is_of_current_call()) {
    if (since_failure.message_read || was_seen_and_left_behind()) return fail_on_null();
    if (since_failure.followed && !since_failure.doubted) add_doubt();
  }
  tess_failure_pass_on();
  return last_status;
}

tess_status tess_status_of(const void *handle) {
  if (handle) return TESS_OK;
  if (last_status == TESS_OK) fail_on_null();
  return tess_last_status();
}

static void (*_Atomic end_job_for_stray)(tess_status status, const char *message);

void tess_route_stray_faults(void (*end_job)(tess_status status, const char *message)) {
  end_job_for_stray = end_job;
}

void tess_fatal(tess_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(status, format, arguments);
  va_end(arguments);
  const tess_catch_point *point = tess_catcher();
  if (point && point->note) point->note(point->owner, status, last_message);
  if (point) tess_unwind(status);
  const tess_fault_route route = tess_route_faults((tess_fault_route){0});
  /* Both are taken away, so that a fault while the job is being ended does not start again. */
  void (*end_job)(tess_status, const char *) = atomic_exchange(&end_job_for_stray, NULL);
  if (route.end_job) route.end_job(route.owner, status, route.operation, last_message);
  if (end_job) end_job(status, last_message);
  fprintf(stderr, "tessera: %s\n", last_message);
  fflush(NULL);
  _Exit(1);
}

tess_fault_route tess_route_faults(tess_fault_route route) {
  const tess_fault_route previous = current_route;
  current_route = route;
  return previous;
}
