/* Several faults, gathered into one message. */
#ifndef TESS_IO_MANIFEST_ERROR_LIST_H
#define TESS_IO_MANIFEST_ERROR_LIST_H

#include "core/status.h"

/* It begins as zeros. What does not fit in a message is counted. */
typedef struct tess_error_list {
  char text[TESS_MESSAGE_BYTES * 3 / 4];
  size_t length;
  int64_t left_out;
} tess_error_list;

void tess_error_list_add(tess_error_list *errors, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The whole sentence. Nothing may be added afterwards. */
const char *tess_error_list_text(tess_error_list *errors);

/* TESS_OK if there are none. Otherwise it fails with them all. */
tess_status tess_error_list_status(tess_error_list *errors, tess_status status);

#endif
