/* A build without MPI has no MPI-IO. */
#include "io/storage/mpi_io.h"

const tess_mpi_io *tess_mpi_io_of(const tess_comm *comm) {
  (void)comm;
  return NULL;
}
