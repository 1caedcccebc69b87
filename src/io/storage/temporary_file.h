/* A file that is written under a passing name, and takes its own only once it is durable. */
#ifndef TESS_IO_STORAGE_TEMPORARY_FILE_H
#define TESS_IO_STORAGE_TEMPORARY_FILE_H

#include <tessera/checkpoint.h>

#include "comm/link/mpi_link.h"
#include "io/storage/disk.h"

typedef struct tess_temporary_file {
  char *path; /* absolute, like `partial`, so that the process may change its folder meanwhile */
  char *partial;
  int descriptor, uncached;
  tess_cache cache; /* set by the caller */
  bool owned;       /* this rank made the file, and it has not been committed */
} tess_temporary_file;
#define TESS_NO_TEMPORARY_FILE ((tess_temporary_file){.descriptor = -1, .uncached = -1})

/* Collective. The first rank makes a file of `bytes`, which another that writes then opens. */
tess_status tess_temporary_file_create(tess_temporary_file *temporary, tess_comm *comm,
                                       const char *path, const tess_save_options *options,
                                       int64_t bytes);
tess_status tess_temporary_file_open(tess_temporary_file *temporary);

/* Local, in any thread. Makes what this rank wrote durable, and closes the file. */
tess_status tess_temporary_file_flush(tess_temporary_file *temporary);

/* On the first rank, once all have flushed. After a failure the path is as it was. */
tess_status tess_temporary_file_commit(tess_temporary_file *temporary);

/* Local. Removes a file that was not committed. */
void tess_temporary_file_clear(tess_temporary_file *temporary);

/* For MPI-IO's failure to open the file, whose message is the thread's: adds the likely cause if
 * its path has a colon, and gives the status. */
tess_status tess_temporary_file_blame_colon(const tess_temporary_file *temporary);

/* The options' hints and striping. The caller frees it. */
MPI_Info tess_temporary_file_hints(const tess_save_options *options);

#endif
