/* The unit of a channel's work: a few neighbouring chunks, and their place in memory. */
#ifndef TESS_IO_STORAGE_REQUEST_H
#define TESS_IO_STORAGE_REQUEST_H

#include "io/manifest/manifest.h"

enum { TESS_REQUEST_CHUNKS = 4 };

typedef struct tess_request {
  const tess_entry *entry;
  tess_run run;
  int64_t source;
  tess_dtype dtype; /* in memory, which may be another than the entry's */
  char *data;       /* the values, end to end; if they are staged, NULL until their round opens */
} tess_request;

typedef struct tess_requests {
  tess_request *items;
  int64_t count;
} tess_requests;

#endif
