/* One channel's hashing and writing, as work for a crew. */
#ifndef TESS_IO_WRITING_H
#define TESS_IO_WRITING_H

#include "io/crew.h"
#include "io/draft.h"
#include "io/format.h"
#include "io/portion.h"

/* All that it points to outlives the crew. */
typedef struct tess_writing {
  const tess_file_format *format;
  const tess_kernels *host_kernels;
  uint64_t *checks; /* takes the word of each tile written; may be NULL */
  tess_draft *draft;
  const tess_outline *outline; /* without a head, except on the first rank */
  tess_portions lanes[TESS_LANES];
  tess_file *source;     /* of portions without data */
  bool hashes_staged;    /* and leaves writing them to the caller */
  int64_t encoded_bytes; /* so far */
} tess_writing;

/* In any thread. Gives the portion's values in its entry's dtype, which the caller frees; or NULL
 * if they have that dtype already. `count` may reach on into the portions that follow it in memory.
 */
tess_status tess_portion_convert(const tess_portion *portion, int64_t count,
                                 const tess_kernels *kernels, char **converted);

/* Gives a crew, whatever the status, which the writing outlives. Its own lane has been offered. The
 * one piece of work in the flush lane, which is for when all else is done, writes the head, makes
 * the file durable and closes it. */
tess_status tess_writing_start(tess_writing *writing, tess_crew **crew);

#endif
