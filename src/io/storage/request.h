/* The unit of a channel's work: a few neighbouring chunks, and their place in memory. */
#ifndef TESS_IO_STORAGE_REQUEST_H
#define TESS_IO_STORAGE_REQUEST_H

#include "io/manifest/manifest.h"

enum { TESS_REQUEST_CHUNKS = 4 };

typedef struct tess_request {
  const tess_entry *entry;
  tess_run run;
  char *data; /* as in the file; NULL if they are in another file, or until their round opens */
  uint64_t checksums[TESS_REQUEST_CHUNKS]; /* of its chunks, once a save has hashed them */
} tess_request;

typedef struct tess_requests {
  tess_request *items;
  int64_t count;
} tess_requests;

#endif
