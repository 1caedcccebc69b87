/* A peer hears of a fault through a notice, where the link has them, or through shared memory. */
#include "comm/fault.h"

#include <stdio.h>

#include "comm/comm.h"
#include "comm/transport/shared_memory.h"
#include "core/clock.h"
#include "core/status.h"

static const double INTERRUPT_SECONDS = 0.02;

void tess_fault_record(tess_fault *fault, tess_status status, const char *cause) {
  if (atomic_exchange(&fault->claimed, true)) {
    while (fault->status == TESS_OK) continue; /* another thread is writing its cause */
    return;
  }
  snprintf(fault->cause, sizeof fault->cause, "%s", cause);
  fault->status = status;
}

static void poll_interrupt(tess_comm *comm) {
  const double now = tess_seconds();
  if (now < comm->next_interrupt) return;
  comm->next_interrupt = now + INTERRUPT_SECONDS;
  const uint64_t failures = tess_failure_count();
  const tess_status status = comm->interrupt(comm->interrupt_argument);
  if (status == TESS_OK) return;
  if (tess_failure_count() == failures) tess_fatal(status, "a wait was interrupted");
  tess_fatal(status, "a wait was interrupted: %s", tess_failure_message());
}

void tess_comm_raise_recorded_fault(const tess_comm *comm) {
  if (tess_has_faulted(comm->fault)) tess_fatal(comm->fault->status, "%s", comm->fault->cause);
}

void tess_comm_look_for_faults(tess_comm *comm) {
  tess_fault *fault = comm->fault;
  char cause[TESS_CAUSE_BYTES];
  if (fault && comm->link->take &&
      comm->link->take(comm->link, TESS_NOTICE_FAULT, cause, sizeof cause) >= 0) {
    fault->is_a_peers = true;
    tess_fatal(TESS_ERROR_COMMUNICATION, "a peer has failed: %s", cause);
  }
  if (comm->interrupt) poll_interrupt(comm);
}

void tess_comm_abort_network(tess_comm *comm) {
  if (atomic_exchange(&comm->fault->aborted, true)) return;
  if (comm->network && comm->network->abort) comm->network->abort(comm->network);
}

/* A peer may be waiting in its background thread alone, so that link gets the notice too. A link
 * has a second one only where two threads may use it at once. */
void tess_comm_tell_peers(const tess_comm *comm) {
  const tess_fault *fault = comm->fault;
  if (fault->is_a_peers) return;
  for (; comm && comm->link->post; comm = comm->background) {
    for (int peer = 0; peer < comm->rank_count; peer++) {
      if (peer == comm->rank) continue;
      comm->link->post(comm->link, peer, TESS_NOTICE_FAULT, fault->cause, sizeof fault->cause);
    }
  }
}

void tess_comm_leave(tess_comm *comm) {
  if (atomic_exchange(&comm->fault->left, true)) return;
  tess_comm_tell_peers(comm);
  tess_comm_abort_network(comm);
  if (comm->shared_memory) tess_shared_memory_leave(comm->shared_memory);
}
