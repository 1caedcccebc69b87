/* The transport through which a rank reads its node peers' tiles in place. */
#ifndef TESS_COMM_SHARED_TRANSPORT_H
#define TESS_COMM_SHARED_TRANSPORT_H

#include "comm/comm.h"

/* Collective. NULL on every rank, with a message, if any cannot map its peers' memory. `*file`
 * receives the memfd for this rank's pool, or -1 if it is alone on its node. The caller closes the
 * file, after the pool. */
tess_transport *tess_shared_transport_open(tess_comm *comm, int *file);

#endif
