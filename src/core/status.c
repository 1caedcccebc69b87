/* Failures: the thread's message, and faults that end the job. */
#include "core/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"

static _Thread_local tess_status last_status;
static _Thread_local char last_message[TESS_MESSAGE_BYTES];
static _Thread_local uint64_t failure_count;
static _Thread_local tess_fault_route current_route;

const char *tess_version(void) { return TESSERA_VERSION; }

const char *tess_last_error(void) { return last_status == TESS_OK ? "no error" : last_message; }

tess_status tess_last_status(void) { return last_status; }

uint64_t tess_failure_count(void) { return failure_count; }

/* The arguments may point into the message itself, so it is formatted elsewhere first. */
__attribute__((format(printf, 2, 0))) static void record(tess_status status, const char *format,
                                                         va_list arguments) {
  char raw[TESS_MESSAGE_BYTES];
  vsnprintf(raw, sizeof raw, format, arguments);
  tess_escape(last_message, sizeof last_message, raw);
  last_status = status;
  failure_count++;
}

tess_status tess_fail(tess_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(status, format, arguments);
  va_end(arguments);
  return status;
}

tess_status tess_fail_within(const char *format, ...) {
  char words[TESS_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(words, sizeof words, format, arguments);
  va_end(arguments);
  return tess_fail(tess_passed_null(), "%s: %s", words, last_message);
}

tess_status tess_passed_null(void) {
  if (last_status != TESS_OK) return last_status;
  return tess_fail(TESS_ERROR_ARGUMENT, "a call was handed NULL where it needs a value");
}

tess_status tess_status_of(const void *handle) { return handle ? TESS_OK : tess_passed_null(); }

void tess_fatal(tess_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  record(status, format, arguments);
  va_end(arguments);
  const tess_fault_route route = tess_route_faults((tess_fault_route){0});
  if (route.end_job) route.end_job(route.owner, status, route.operation, last_message);
  fprintf(stderr, "tessera: %s\n", last_message);
  fflush(NULL);
  _Exit(1);
}

tess_fault_route tess_route_faults(tess_fault_route route) {
  const tess_fault_route previous = current_route;
  current_route = route;
  return previous;
}
