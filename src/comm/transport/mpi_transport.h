/* The transport that sends host memory over MPI. */
#ifndef TESS_COMM_TRANSPORT_MPI_TRANSPORT_H
#define TESS_COMM_TRANSPORT_MPI_TRANSPORT_H

#include "comm/comm.h"

/* Collective. MPI's reductions take temporary memory of their own, which `scratch_bytes` bounds. */
tess_transport *tess_mpi_transport_open(tess_comm *comm, int64_t scratch_bytes);

#endif
