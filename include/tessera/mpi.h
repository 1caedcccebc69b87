/* For programs that have their own MPI communicator. Opt-in, since it brings in <mpi.h>.
 * A build without MPI does not have it. */
#ifndef TESSERA_MPI_H
#define TESSERA_MPI_H

#include <mpi.h>
#include <tessera/context.h>
#include <tessera/core.h>

/* Collective over `comm`, which is duplicated. The caller owns the context, and ends MPI itself
 * after tess_finalize.
 *
 * Start MPI with MPI_THREAD_SERIALIZED or more if any thread but the one that started it will call
 * Tessera, and with MPI_THREAD_MULTIPLE if another thread calls MPI meanwhile. A lower level is
 * accepted. Below MPI_THREAD_MULTIPLE, Tessera's own threads call MPI only to abort a job that is
 * stuck inside CUDA. */
TESS_API tess_context *tess_init_mpi(MPI_Comm comm, const tess_init_options *options);

#endif
