/* Jansson's values, released by scope. */
#ifndef TESS_IO_JSON_H
#define TESS_IO_JSON_H

#include <jansson.h>

#include "core/memory.h"
#include "core/status.h"

TESS_DEFINE_AUTO(json_t, json_decref)

/* Takes what a Jansson call returned that can fail only for want of memory. */
static inline void tess_json_require(bool succeeded) {
  if (!succeeded) tess_fatal(TESS_ERROR_MEMORY, "out of host memory for a file's records");
}

#endif
