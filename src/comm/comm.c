/* The ranks of a context: who they are, waiting for them, and agreeing with them. */
#include "comm/comm.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "comm/roll_call.h"
#include "core/clock.h"
#include "core/integer.h"
#include "core/status.h"

enum { POLLS_PER_CHECK = 64, CHUNK_BYTES = 1 << 30, CALL_BYTES = 2048 };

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
  comm->pace.shares_core = share < 1;
  comm->cores = share < 1 ? 1 : (int)share;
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

static bool is_complete(void *request) {
  TESS_POLL_WITHOUT_YIELDING;
  int complete = 0;
  TESS_MPI(MPI_Test(request, &complete, MPI_STATUS_IGNORE));
  return complete;
}

/* The calls that make communicators spin, so a rank that is early waits for the others here. */
static void await_ranks(MPI_Comm parent) {
  MPI_Request request;
  TESS_MPI(MPI_Ibarrier(parent, &request));
  tess_pacer pacer = {&(tess_pace){.shares_core = true}};
  while (!is_complete(&request)) tess_pacer_rest(&pacer);
  tess_pacer_end(&pacer);
}

tess_comm *tess_comm_open(MPI_Comm parent) {
  tess_comm *comm = TESS_NEW(tess_comm, 1);
  comm->operation = "tess_init";
  comm->process = getpid();
  await_ranks(parent);
  TESS_MPI(MPI_Comm_dup(parent, &comm->world));
  TESS_MPI(MPI_Comm_set_errhandler(comm->world, MPI_ERRORS_RETURN));
  TESS_MPI(MPI_Comm_rank(comm->world, &comm->rank));
  TESS_MPI(MPI_Comm_size(comm->world, &comm->rank_count));
  find_nodes(comm);
  return comm;
}

void tess_comm_close(tess_comm *comm) {
  if (!comm) return;
  TESS_MPI(MPI_Comm_free(&comm->world));
  tess_topology_free(comm->topology);
  free(comm);
}

/* Keeping watch also makes MPI progress, without which peers may be stuck in MPI calls. */
void tess_comm_wait(tess_comm *comm, bool (*done)(void *argument), void *argument,
                    const char *what) {
  tess_watch watch = {what};
  tess_pacer pacer = {&comm->pace};
  if (done(argument)) return;
  for (;;) {
    if (comm->progress) comm->progress(comm->progress_owner);
    if (comm->network && comm->network->check) comm->network->check(comm->network);
    if (pacer.sleeps || pacer.polls % POLLS_PER_CHECK == POLLS_PER_CHECK - 1) {
      tess_watch_keep(comm, &watch);
    }
    if (done(argument)) break;
    tess_pacer_rest(&pacer);
  }
  tess_pacer_end(&pacer);
}

static void wait_for_request(tess_comm *comm, MPI_Request *request, int64_t bytes,
                             const char *what) {
  comm->pace.polled_bytes += bytes;
  tess_comm_wait(comm, is_complete, request, what);
  comm->pace.polled_bytes -= bytes;
}

void tess_comm_send(tess_comm *comm, int peer, const void *data, int bytes, const char *what) {
  MPI_Request request = MPI_REQUEST_NULL;
  TESS_MPI(MPI_Isend(data, bytes, MPI_BYTE, peer, TESS_TAG_MESSAGE, comm->world, &request));
  wait_for_request(comm, &request, bytes, what);
}

void tess_comm_receive(tess_comm *comm, int peer, void *data, int bytes, const char *what) {
  MPI_Request request = MPI_REQUEST_NULL;
  TESS_MPI(MPI_Irecv(data, bytes, MPI_BYTE, peer, TESS_TAG_MESSAGE, comm->world, &request));
  wait_for_request(comm, &request, bytes, what);
}

void tess_comm_barrier(tess_comm *comm) {
  tess_comm_check_step(comm, "a barrier");
  MPI_Request request;
  TESS_MPI(MPI_Ibarrier(comm->world, &request));
  wait_for_request(comm, &request, 0, "the other ranks");
}

void tess_comm_broadcast(tess_comm *comm, void *data, int64_t bytes, int root) {
  tess_comm_check_step(comm, "a broadcast of %" PRId64 " bytes from rank %d", bytes, root);
  for (int64_t at = 0; at < bytes; at += CHUNK_BYTES) {
    MPI_Request request;
    const int count = (int)tess_least(bytes - at, CHUNK_BYTES);
    TESS_MPI(MPI_Ibcast((char *)data + at, count, MPI_BYTE, root, comm->world, &request));
    wait_for_request(comm, &request, count, "a broadcast");
  }
}

void tess_comm_all_gather(tess_comm *comm, const void *mine, void *all, int bytes) {
  tess_comm_check_step(comm, "an exchange of %d bytes", bytes);
  MPI_Request request;
  TESS_MPI(MPI_Iallgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, comm->world, &request));
  wait_for_request(comm, &request, (int64_t)bytes * comm->rank_count, "the other ranks");
}

MPI_Op tess_mpi_operation(tess_reduction reduction) {
  if (reduction == TESS_SUM) return MPI_SUM;
  return reduction == TESS_MAX ? MPI_MAX : MPI_MIN;
}

void tess_comm_all_reduce(tess_comm *comm, int64_t *values, int64_t count,
                          tess_reduction reduction) {
  tess_comm_check_step(comm, "an agreement on %" PRId64 " numbers", count);
  const int64_t chunk = CHUNK_BYTES / sizeof *values;
  MPI_Datatype type = reduction == TESS_SUM ? MPI_UINT64_T : MPI_INT64_T;
  for (int64_t at = 0; at < count; at += chunk) {
    MPI_Request request;
    const int part = (int)tess_least(count - at, chunk);
    TESS_MPI(MPI_Iallreduce(MPI_IN_PLACE, values + at, part, type, tess_mpi_operation(reduction),
                            comm->world, &request));
    wait_for_request(comm, &request, part * (int64_t)sizeof *values, "the other ranks");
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

bool tess_comm_alike(tess_comm *comm, uint64_t word) {
  int64_t least[] = {(int64_t)word, (int64_t)~word};
  tess_comm_all_reduce(comm, least, TESS_COUNT(least), TESS_MIN);
  return least[0] == ~least[1];
}

static tess_status compare_calls(tess_comm *comm, const char *call) {
  struct {
    uint64_t hash;
    char words[CALL_BYTES];
  } first = {XXH3_64bits(call, strlen(call))}, other;
  if (tess_comm_alike(comm, first.hash)) return TESS_OK;

  snprintf(first.words, sizeof first.words, "%s", call);
  other = first;
  tess_comm_broadcast(comm, &first, sizeof first, 0);
  int64_t differing = other.hash == first.hash ? INT_MAX : comm->rank;
  tess_comm_all_reduce(comm, &differing, 1, TESS_MIN);
  tess_comm_broadcast(comm, &other, sizeof other, (int)differing);
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the ranks made different calls: rank 0 called %s; rank %d called %s",
                   first.words, (int)differing, other.words);
}

tess_status tess_comm_compare(tess_comm *comm, const char *call) {
  const bool checks = comm->checks;
  comm->checks = false; /* the comparison's own steps are alike by design */
  const tess_status status = compare_calls(comm, call);
  comm->checks = checks;
  return status;
}

void tess_comm_check_step(tess_comm *comm, const char *format, ...) {
  if (!comm->checks) return;
  char step[CALL_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(step, sizeof step, format, arguments);
  va_end(arguments);
  TESS_AUTO_FREE char *call = tess_format("%s, which came to %s", comm->operation, step);
  if (tess_comm_compare(comm, call) != TESS_OK) {
    tess_fatal(tess_last_status(), "%s", tess_last_error());
  }
}

/* A launcher that hears of an abort drops what is still in the rank's pipes: here, the cause. */
static void let_launcher_read(int descriptor) {
  struct stat file;
  if (fstat(descriptor, &file) != 0 || !S_ISFIFO(file.st_mode)) return;
  const double deadline = tess_seconds() + 2;
  int unread = 0;
  while (ioctl(descriptor, FIONREAD, &unread) == 0 && unread > 0 && tess_seconds() < deadline) {
    usleep(1000);
  }
}

static volatile sig_atomic_t status_at_deadline;

static void exit_at_deadline(int signal_number) {
  (void)signal_number;
  _Exit(status_at_deadline);
}

/* A signal needs no memory, unlike a thread, and the fault may be that there is none. */
static void limit_abort(int exit_status) {
  enum { ABORT_SECONDS = 10 };
  status_at_deadline = exit_status;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = exit_at_deadline}, NULL);
  sigset_t alarms;
  sigemptyset(&alarms);
  sigaddset(&alarms, SIGALRM);
  pthread_sigmask(SIG_UNBLOCK, &alarms, NULL);
  alarm(ABORT_SECONDS);
}

void tess_comm_abort(tess_comm *comm, int exit_status) {
  if (getpid() != comm->process) _Exit(exit_status);
  limit_abort(exit_status);
  fflush(NULL);
  let_launcher_read(STDERR_FILENO);
  let_launcher_read(STDOUT_FILENO);
  if (comm->network && comm->network->abort) comm->network->abort(comm->network);
  /* Given any other communicator, MPICH leaves the launcher unaware and the job running. */
  MPI_Abort(MPI_COMM_WORLD, exit_status);
  _Exit(exit_status);
}
