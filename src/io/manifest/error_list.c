/* A list of faults as one sentence. */
#include "io/manifest/error_list.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { COUNT_BYTES = 32 }; /* kept for "; and 12 more" */

void tess_error_list_add(tess_error_list *errors, const char *format, ...) {
  char error[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(error, sizeof error, format, arguments);
  va_end(arguments);
  const size_t room = sizeof errors->text - errors->length;
  if (errors->left_out > 0 || strlen(error) + sizeof "; " + COUNT_BYTES > room) {
    errors->left_out++;
    return;
  }
  errors->length += (size_t)snprintf(errors->text + errors->length, room, "%s%s",
                                     errors->length ? "; " : "", error);
}

const char *tess_error_list_text(tess_error_list *errors) {
  if (errors->left_out > 0) {
    snprintf(errors->text + errors->length, COUNT_BYTES, "; and %" PRId64 " more",
             errors->left_out);
  }
  return errors->text;
}

tess_status tess_error_list_status(tess_error_list *errors, tess_status status) {
  return errors->length == 0 ? TESS_OK : tess_fail(status, "%s", tess_error_list_text(errors));
}
