/* The ranks of a context: who they are, waiting for them, and agreeing with them. */
#include "comm/comm.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

#include "core/clock.h"
#include "core/integer.h"
#include "core/status.h"

/* A peer on another core answers within these polls; after them the core is offered to others. */
enum { EAGER_POLLS = 2048, POLLS_PER_CHECK = 64, CHUNK_BYTES = 1 << 30 };

void tess_mpi_check(int code, const char *call) {
  if (code == MPI_SUCCESS) return;
  char words[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, words, &length);
  tess_fatal(TESS_ERROR_COMMUNICATION, "%.*s failed: %s", (int)strcspn(call, "("), call, words);
}

/* A core that several ranks may run on is shared among them. */
static void share_cores(tess_comm *comm, MPI_Comm node) {
  cpu_set_t mine;
  int users[CPU_SETSIZE];
  if (sched_getaffinity(0, sizeof mine, &mine) != 0) memset(&mine, 0, sizeof mine);
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) users[cpu] = CPU_ISSET(cpu, &mine) != 0;
  TESS_MPI(MPI_Allreduce(MPI_IN_PLACE, users, CPU_SETSIZE, MPI_INT, MPI_SUM, node));
  double share = 1e-6; /* so that three thirds make a core */
  for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) share += CPU_ISSET(cpu, &mine) ? 1.0 / users[cpu] : 0;
  comm->crowded = share < 1;
  comm->cores = comm->crowded ? 1 : (int)share;
}

static void find_nodes(tess_comm *comm) {
  MPI_Comm node;
  TESS_MPI(MPI_Comm_split_type(comm->world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node));
  TESS_MPI(MPI_Comm_rank(node, &comm->local_rank));
  TESS_MPI(MPI_Comm_size(node, &comm->local_count));
  share_cores(comm, node);
  int leader = comm->rank;
  TESS_MPI(MPI_Bcast(&leader, 1, MPI_INT, 0, node));
  TESS_MPI(MPI_Comm_free(&node));

  /* A node's leader is its least rank, so it is numbered before its other ranks ask. */
  TESS_AUTO_FREE int *nodes = TESS_NEW(int, comm->rank_count);
  tess_comm_all_gather(comm, &leader, nodes, sizeof leader);
  int node_count = 0;
  for (int rank = 0; rank < comm->rank_count; rank++) {
    nodes[rank] = nodes[rank] == rank ? node_count++ : nodes[nodes[rank]];
  }
  comm->topology = tess_topology_create(nodes, comm->rank_count);
}

tess_comm *tess_comm_open(MPI_Comm parent) {
  tess_comm *comm = TESS_NEW(tess_comm, 1);
  TESS_MPI(MPI_Comm_dup(parent, &comm->world));
  TESS_MPI(MPI_Comm_set_errhandler(comm->world, MPI_ERRORS_RETURN));
  TESS_MPI(MPI_Comm_rank(comm->world, &comm->rank));
  TESS_MPI(MPI_Comm_size(comm->world, &comm->rank_count));
  find_nodes(comm);
  return comm;
}

void tess_comm_close_transports(tess_comm *comm) {
  tess_transport *transports[] = {TESS_TAKE(comm->lender), TESS_TAKE(comm->carrier)};
  for (int i = 0; i < TESS_COUNT(transports); i++) {
    if (transports[i]) transports[i]->close(transports[i]);
  }
}

void tess_comm_close(tess_comm *comm) {
  if (!comm) return;
  tess_comm_close_transports(comm);
  TESS_MPI(MPI_Comm_free(&comm->world));
  tess_topology_free(comm->topology);
  free(comm);
}

/* Peers may be stuck in MPI calls, the caller's own too, until this rank makes MPI progress. */
static void keep_watch(tess_comm *comm, double *started, const char *what) {
  int found = 0;
  TESS_MPI(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm->world, &found, MPI_STATUS_IGNORE));
  if (comm->timeout == 0) return;
  const double now = tess_seconds();
  if (*started == 0) *started = now;
  if (now - *started <= comm->timeout) return;
  tess_fatal(TESS_ERROR_TIMEOUT, "waited for %s for more than %g s (TESSERA_TIMEOUT)", what,
             comm->timeout);
}

void tess_comm_wait(tess_comm *comm, bool (*done)(void *argument), void *argument,
                    const char *what) {
  double started = 0;
  for (int64_t polls = 1; !done(argument); polls++) {
    if (comm->progress) comm->progress(comm->progress_owner);
    if (comm->carrier && comm->carrier->check) comm->carrier->check(comm->carrier);
    if (polls % POLLS_PER_CHECK == 0) keep_watch(comm, &started, what);
    if (comm->crowded || polls > EAGER_POLLS) sched_yield();
  }
}

static bool is_complete(void *request) {
  int complete = 0;
  TESS_MPI(MPI_Test(request, &complete, MPI_STATUS_IGNORE));
  return complete;
}

void tess_comm_wait_request(tess_comm *comm, MPI_Request *request, const char *what) {
  tess_comm_wait(comm, is_complete, request, what);
}

void tess_comm_barrier(tess_comm *comm) {
  MPI_Request request;
  TESS_MPI(MPI_Ibarrier(comm->world, &request));
  tess_comm_wait_request(comm, &request, "the other ranks");
}

void tess_comm_broadcast(tess_comm *comm, void *data, int64_t bytes, int root) {
  for (int64_t at = 0; at < bytes; at += CHUNK_BYTES) {
    MPI_Request request;
    const int count = (int)tess_least(bytes - at, CHUNK_BYTES);
    TESS_MPI(MPI_Ibcast((char *)data + at, count, MPI_BYTE, root, comm->world, &request));
    tess_comm_wait_request(comm, &request, "a broadcast");
  }
}

void tess_comm_all_gather(tess_comm *comm, const void *mine, void *all, int bytes) {
  MPI_Request request;
  TESS_MPI(MPI_Iallgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, comm->world, &request));
  tess_comm_wait_request(comm, &request, "the other ranks");
}

MPI_Op tess_mpi_operation(tess_reduction reduction) {
  if (reduction == TESS_SUM) return MPI_SUM;
  return reduction == TESS_MAX ? MPI_MAX : MPI_MIN;
}

void tess_comm_all_reduce(tess_comm *comm, int64_t *values, int64_t count,
                          tess_reduction reduction) {
  const int64_t chunk = CHUNK_BYTES / sizeof *values;
  MPI_Datatype type = reduction == TESS_SUM ? MPI_UINT64_T : MPI_INT64_T;
  for (int64_t at = 0; at < count; at += chunk) {
    MPI_Request request;
    TESS_MPI(MPI_Iallreduce(MPI_IN_PLACE, values + at, (int)tess_least(count - at, chunk), type,
                            tess_mpi_operation(reduction), comm->world, &request));
    tess_comm_wait_request(comm, &request, "the other ranks");
  }
}

tess_status tess_comm_agree(tess_comm *comm, tess_status mine) {
  const bool failed = mine != TESS_OK;
  int64_t least[] = {failed ? comm->rank : INT_MAX, failed};
  tess_comm_all_reduce(comm, least, TESS_COUNT(least), TESS_MIN);
  if (least[0] == INT_MAX) return TESS_OK;

  const int first = (int)least[0];
  struct {
    tess_status status;
    char message[TESS_MESSAGE_BYTES];
  } failure = {mine};
  snprintf(failure.message, sizeof failure.message, "%s",
           tess_last_status() == TESS_OK ? "a failure without a message" : tess_last_error());
  tess_comm_broadcast(comm, &failure, sizeof failure, first);
  if (least[1]) return tess_fail(failure.status, "%s", failure.message);
  return tess_fail(failure.status, "rank %d: %s", first, failure.message);
}

void tess_comm_abort(tess_comm *comm) {
  fflush(NULL);
  if (comm->carrier && comm->carrier->abort) comm->carrier->abort(comm->carrier);
  MPI_Abort(comm->world, 1);
  _Exit(1);
}
