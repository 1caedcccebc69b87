/* One channel's hashing and writing, as work for a pool. */
#ifndef TESS_IO_SCHEDULE_WRITING_H
#define TESS_IO_SCHEDULE_WRITING_H

#include "io/formats/format.h"
#include "io/storage/request.h"
#include "io/storage/temporary_file.h"
#include "io/storage/thread_pool.h"

/* All that it points to outlives the pool. */
typedef struct tess_writing {
  const tess_file_format *format;
  const tess_kernels *host_kernels;
  uint64_t *checks; /* takes the checksum of each chunk written; may be NULL */
  tess_temporary_file *temporary;
  const tess_file_layout *layout; /* without a head, except on the first rank */
  tess_requests lanes[TESS_LANES];
  tess_file *source;     /* of requests without data */
  bool hashes_staged;    /* and leaves writing them to the caller */
  int64_t encoded_bytes; /* so far */
} tess_writing;

/* In any thread. Gives the request's values in its entry's dtype, which the caller frees; or NULL
 * if they have that dtype already. `count` may reach on into the requests that follow it in memory.
 */
tess_status tess_request_convert(const tess_request *request, int64_t count,
                                 const tess_kernels *kernels, char **converted);

/* Gives a pool, whatever the status, which the writing outlives. Its own lane has been offered. The
 * one piece of work in the flush lane, which is for when all else is done, writes the head, makes
 * the file durable and closes it. */
tess_status tess_writing_start(tess_writing *writing, tess_thread_pool **pool);

#endif
