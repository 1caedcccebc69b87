/* The first fault of a context that returns faults as statuses, and telling its peers of it. */
#ifndef TESS_COMM_FAULT_H
#define TESS_COMM_FAULT_H

#include <stdatomic.h>
#include <tessera/core.h>

struct tess_comm;

enum { TESS_CAUSE_BYTES = 1024 };

/* All zeros until a fault. Any thread may record one, and a comm shares it with its background. */
typedef struct tess_fault {
  atomic_bool claimed;
  _Atomic tess_status status; /* set once the cause has been written */
  char cause[TESS_CAUSE_BYTES];
  atomic_bool is_a_peers; /* who has told all the ranks already */
  atomic_bool aborted, left;
} tess_fault;

static inline bool tess_has_faulted(const tess_fault *fault) {
  return fault && fault->status != TESS_OK;
}

/* Only the first is kept. It allocates nothing. */
void tess_fault_record(tess_fault *fault, tess_status status, const char *cause);

/* Raises the context's fault again, if it has one: another thread may have recorded it. */
void tess_comm_raise_recorded_fault(const struct tess_comm *comm);

/* For waits. Raises a fault that a peer has told of, or that the host's `interrupt` asks for. */
void tess_comm_look_for_faults(struct tess_comm *comm);

/* After a fault, and once each. The first stops what the network has in flight. The second also
 * makes the peers' waits fail, and is for the thread that may use the link. Neither waits for a
 * peer. */
void tess_comm_abort_network(struct tess_comm *comm);
void tess_comm_leave(struct tess_comm *comm);

/* The notice that tess_comm_leave posts, which a background thread posts on its own comm. */
void tess_comm_tell_peers(const struct tess_comm *comm);

#endif
