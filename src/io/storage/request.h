/* The unit of a channel's work: a few neighbouring chunks, and their place in memory. */
#ifndef TESS_IO_STORAGE_REQUEST_H
#define TESS_IO_STORAGE_REQUEST_H

#include "io/manifest/manifest.h"
#include "kernels/table.h"

enum { TESS_REQUEST_CHUNKS = 4 };

typedef struct tess_request {
  const tess_entry *entry;
  tess_run run;
  int64_t source;
  tess_dtype dtype; /* in memory, which may be another than the entry's */
  char *data;       /* the values, end to end; if they are staged, NULL until their round opens */
  uint64_t checksums[TESS_REQUEST_CHUNKS]; /* of its chunks, once a save has hashed them */
} tess_request;

typedef struct tess_requests {
  tess_request *items;
  int64_t count;
} tess_requests;

/* In any thread. Gives the request's values in its entry's dtype, which the caller frees; or NULL
 * if they have that dtype already. `count` may reach on into the requests that follow it in memory.
 */
tess_status tess_request_convert(const tess_request *request, int64_t count,
                                 const tess_kernels *kernels, char **converted);

#endif
