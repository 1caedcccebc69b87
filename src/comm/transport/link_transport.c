/* Each exchange is one call of the link's, and is finished when that returns. */
#include "comm/transport/link_transport.h"

typedef struct link_transport {
  tess_transport table;
  tess_comm *comm;
} link_transport;

static void exchange(tess_transport *self, const tess_exchange *messages) {
  tess_comm_exchange(((link_transport *)self)->comm, messages,
                     "the ranks that it trades tiles with");
}

static bool collective(tess_transport *self, const tess_collective *call) {
  (void)self;
  (void)call;
  return false;
}

static bool finished(tess_transport *self) {
  (void)self;
  return true;
}

static void close_transport(tess_transport *self) { free(self); }

tess_transport *tess_link_transport_open(tess_comm *comm, int64_t scratch_bytes) {
  (void)scratch_bytes;
  link_transport *transport = TESS_NEW(link_transport, 1);
  *transport = (link_transport){{.name = "link",
                                 .exchange = exchange,
                                 .collective = collective,
                                 .finished = finished,
                                 .close = close_transport},
                                comm};
  return &transport->table;
}
