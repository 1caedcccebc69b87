/* The calls that open a context over MPI. A build without MPI has no_mpi.c instead. */
#include <tessera/mpi.h>

#include "comm/link/mpi_link.h"
#include "comm/transport/mpi_transport.h"
#include "core/options.h"
#include "core/status.h"
#include "runtime/startup.h"

static tess_comm_link *open_link(const void *parent) {
  return tess_mpi_link_open(*(const MPI_Comm *)parent);
}

tess_context *tess_init_mpi(MPI_Comm comm, const tess_init_options *options) {
  static const tess_isolation isolation = {"MPI sees rank 0 of 1",
                                           "Use this MPI's own mpirun, or srun --mpi=pmix"};
  bool running;
  TESS_TRY_HANDLE(tess_mpi_is_running(&running));
  if (!running) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "call MPI_Init before tess_init_mpi");
  if (comm == MPI_COMM_NULL) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "the communicator is null");
  int world_size = 0;
  TESS_MPI(MPI_Comm_size(MPI_COMM_WORLD, &world_size));
  /* A program that asks for MPI_COMM_SELF means to be alone. */
  const bool isolated = world_size == 1 && comm != MPI_COMM_SELF;
  return tess_context_open(
      &(tess_startup){open_link, &comm, tess_mpi_transport_open, isolated ? &isolation : NULL},
      options);
}

/* The higher level slows some MPIs. A bad setting is reported later, when all ranks can hear. */
static int thread_level(const tess_init_options *given) {
  tess_init_options options;
  const bool read =
      TESS_READ_OPTIONS(tess_init_options, &options, given) == TESS_OK &&
      tess_setting_integer("TESSERA_BACKGROUND_LINK", 1, &options.background_link) == TESS_OK;
  return read && options.background_link ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED;
}

tess_context *tess_init(int *argc, char ***argv, const tess_init_options *options) {
  bool running;
  TESS_TRY_HANDLE(tess_mpi_is_running(&running));
  if (!running) tess_mpi_start(argc, argv, thread_level(options));
  return tess_init_mpi(MPI_COMM_WORLD, options);
}
