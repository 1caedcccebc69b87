/* A context of one rank within an MPI job, which its faults end. */
#include <tessera/mpi.h>

#include "command.h"

tess_context *cli_open_alone(const tess_init_options *options) {
  return tess_init_mpi(MPI_COMM_SELF, options);
}
