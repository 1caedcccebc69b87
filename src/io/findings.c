/* A list of faults as one sentence. */
#include "io/findings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void tess_findings_add(tess_findings *findings, const char *format, ...) {
  char finding[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(finding, sizeof finding, format, arguments);
  va_end(arguments);
  const size_t room = sizeof findings->text - findings->length;
  if (findings->left_out > 0 || strlen(finding) + sizeof "; " > room) {
    findings->left_out++;
    return;
  }
  findings->length += (size_t)snprintf(findings->text + findings->length, room, "%s%s",
                                       findings->length ? "; " : "", finding);
}

tess_status tess_findings_status(const tess_findings *findings, tess_status status) {
  if (findings->length == 0) return TESS_OK;
  if (findings->left_out == 0) return tess_fail(status, "%s", findings->text);
  return tess_fail(status, "%s; and %" PRId64 " more", findings->text, findings->left_out);
}
