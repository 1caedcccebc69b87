/* The transport that sends host memory through the context's link, for a link that blocks. */
#ifndef TESS_COMM_TRANSPORT_LINK_TRANSPORT_H
#define TESS_COMM_TRANSPORT_LINK_TRANSPORT_H

#include "comm/comm.h"

/* Local. It takes no scratch. */
tess_transport *tess_link_transport_open(tess_comm *comm, int64_t scratch_bytes);

#endif
