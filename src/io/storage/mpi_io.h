/* The storages that need MPI-IO. A build without MPI has no_mpi.c in place of mpi_io.c. */
#ifndef TESS_IO_STORAGE_MPI_IO_H
#define TESS_IO_STORAGE_MPI_IO_H

#include "io/storage/storage.h"

typedef struct tess_mpi_io {
  tess_storage_methods striped;    /* MPI-IO only creates the file, with its striping and hints */
  tess_storage_methods collective; /* the engine "mpio" */
  size_t key_bytes, value_bytes;   /* the room for a hint, with the closing NUL */
} tess_mpi_io;

/* NULL unless the context is over MPI. */
const tess_mpi_io *tess_mpi_io_of(const tess_comm *comm);

static inline bool tess_asks_for_striping(const tess_save_options *options) {
  return options->stripe_count > 0 || options->stripe_bytes > 0 || options->hints;
}

#endif
