/* A file that is written under a passing name, and takes its own only once it is durable. */
#ifndef TESS_IO_DRAFT_H
#define TESS_IO_DRAFT_H

#include <tessera/checkpoint.h>

#include "comm/comm.h"
#include "io/disk.h"

typedef struct tess_draft {
  char *path; /* absolute, like `partial`, so that the process may change its folder meanwhile */
  char *partial;
  int descriptor, uncached;
  tess_cache cache; /* set by the caller */
  bool owned;       /* this rank made the file, and it has not been committed */
} tess_draft;
#define TESS_NO_DRAFT ((tess_draft){.descriptor = -1, .uncached = -1})

/* Collective. The first rank makes a file of `bytes`, which another that writes then opens. */
tess_status tess_draft_create(tess_draft *draft, tess_comm *comm, const char *path,
                              const tess_save_options *options, int64_t bytes);
tess_status tess_draft_open(tess_draft *draft);

/* Local, in any thread. Makes what this rank wrote durable, and closes the file. */
tess_status tess_draft_flush(tess_draft *draft);

/* On the first rank, once all have flushed. After a failure the path is as it was. */
tess_status tess_draft_commit(tess_draft *draft);

/* Local. Removes a file that was not committed. */
void tess_draft_clear(tess_draft *draft);

/* For MPI-IO's failure to open the file, whose message is the thread's: adds the likely cause if
 * its path has a colon, and gives the status. */
tess_status tess_draft_blame_colon(const tess_draft *draft);

/* The options' hints and striping. The caller frees it. */
MPI_Info tess_draft_hints(const tess_save_options *options);

#endif
