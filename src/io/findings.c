/* A list of faults as one sentence. */
#include "io/findings.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { COUNT_BYTES = 32 }; /* kept for "; and 12 more" */

void tess_findings_add(tess_findings *findings, const char *format, ...) {
  char finding[4096];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(finding, sizeof finding, format, arguments);
  va_end(arguments);
  const size_t room = sizeof findings->text - findings->length;
  if (findings->left_out > 0 || strlen(finding) + sizeof "; " + COUNT_BYTES > room) {
    findings->left_out++;
    return;
  }
  findings->length += (size_t)snprintf(findings->text + findings->length, room, "%s%s",
                                       findings->length ? "; " : "", finding);
}

const char *tess_findings_text(tess_findings *findings) {
  if (findings->left_out > 0) {
    snprintf(findings->text + findings->length, COUNT_BYTES, "; and %" PRId64 " more",
             findings->left_out);
  }
  return findings->text;
}

tess_status tess_findings_status(tess_findings *findings, tess_status status) {
  return findings->length == 0 ? TESS_OK : tess_fail(status, "%s", tess_findings_text(findings));
}
