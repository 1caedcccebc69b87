/* Ranks that mpiexec started. */
#include <tessera/mpi.h>

#include "harness/ranks.h"

const bool has_mpi = true;

tess_context *open_first_ranks(int count) {
  int rank = 0;
  MPI_Comm part;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank < count ? 0 : MPI_UNDEFINED, rank, &part);
  if (rank >= count) return NULL;
  tess_context *context = tess_init_mpi(part, NULL);
  MPI_Comm_free(&part);
  return context;
}

tess_context *open_alone(void) { return tess_init_mpi(MPI_COMM_SELF, NULL); }
