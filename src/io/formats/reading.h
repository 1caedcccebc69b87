/* Reading and verifying the chunks of an open file, whatever its format. All of it is local. */
#ifndef TESS_IO_FORMATS_READING_H
#define TESS_IO_FORMATS_READING_H

#include "io/formats/format.h"
#include "io/storage/request.h"
#include "io/storage/thread_pool.h"

/* Reads a run and verifies each chunk while it is in cache. With `damaged`, a flag for each chunk
 * of the file, it reads on past chunks that are wrong, or unreadable and so zeroed, and flags them.
 */
tess_status tess_file_read_run(tess_file *file, const tess_entry *entry, tess_run run, char *values,
                               int64_t *damaged);

/* The same for lists of requests. One without data is only verified. */
typedef struct tess_reading {
  tess_file *file;
  int64_t *damaged;
  tess_requests lanes[TESS_LANES];
} tess_reading;

/* Starts a thread pool on the own lane. It gives the pool even if it fails, and the caller frees
 * that before the reading goes. */
tess_status tess_reading_start(tess_reading *reading, tess_thread_pool **pool);

#endif
