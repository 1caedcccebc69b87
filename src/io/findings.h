/* Several faults, gathered into one message. */
#ifndef TESS_IO_FINDINGS_H
#define TESS_IO_FINDINGS_H

#include "core/status.h"

/* It begins as zeros. What does not fit in a message is counted. */
typedef struct tess_findings {
  char text[TESS_MESSAGE_BYTES * 3 / 4];
  size_t length;
  int64_t left_out;
} tess_findings;

void tess_findings_add(tess_findings *findings, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The whole sentence. Nothing may be added afterwards. */
const char *tess_findings_text(tess_findings *findings);

/* TESS_OK if there are none. Otherwise it fails with them all. */
tess_status tess_findings_status(tess_findings *findings, tess_status status);

#endif
