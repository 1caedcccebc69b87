/* The link over MPI. Its calls are non-blocking, so that every wait has a deadline. */
#include "comm/link/mpi_link.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "core/integer.h"
#include "core/status.h"

enum { CHUNK_BYTES = 1 << 30 }; /* MPI's counts are ints */

typedef struct mpi_link {
  tess_comm_link table;
  MPI_Comm world;
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  char machine[40];
} mpi_link;

static bool started_mpi;
static _Atomic int open_links;

void tess_mpi_check(int code, const char *call) {
  if (code == MPI_SUCCESS) return;
  char words[MPI_MAX_ERROR_STRING] = "";
  int length = 0;
  MPI_Error_string(code, words, &length);
  tess_fatal(TESS_ERROR_COMMUNICATION, "%.*s failed: %s", (int)strcspn(call, "("), call, words);
}

tess_status tess_mpi_is_running(bool *running) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  *running = started && !ended;
  if (!ended) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "MPI has been finalized, and cannot start again");
}

static tess_status check_library(void) { return tess_mpi_is_running(&(bool){false}); }

static void end_library(void) {
  int ended = 0;
  MPI_Finalized(&ended);
  if (started_mpi && !ended && open_links == 0) MPI_Finalize();
}

/* After a failed tess_init the program has no context to finalize, and may yet try again. */
void tess_mpi_start(int *argc, char ***argv, int thread_level) {
  int provided = 0;
  TESS_MPI(MPI_Init_thread(argc, argv, thread_level, &provided));
  started_mpi = true;
  atexit(end_library);
}

static bool (*set_open_mpi_yields)(bool yields);

static void find_open_mpi_switch(void) {
  *(void **)&set_open_mpi_yields = dlsym(RTLD_DEFAULT, "opal_progress_set_yield_when_idle");
}

static bool stop_yields(void) { return set_open_mpi_yields && set_open_mpi_yields(false); }

static void restore_yields(const bool *yielded) {
  if (*yielded) set_open_mpi_yields(true);
}

/* On a crowded node Open MPI yields in every poll that finds nothing, which hands a busy neighbour
 * a whole time slice. This stops that until the block ends. */
#define POLL_WITHOUT_YIELDING \
  __attribute__((cleanup(restore_yields))) const bool yielded = stop_yields()

MPI_Request *tess_mpi_add_request(tess_mpi_requests *requests, int64_t bytes) {
  requests->bytes += bytes;
  requests->pace->polled_bytes += bytes;
  MPI_Request *request = TESS_APPEND(requests->list);
  *request = MPI_REQUEST_NULL;
  return request;
}

/* Open MPI's MPI_Testall does not look again after it has made progress, so what that completes
 * would wait for the next poll. A poll of one request also costs the same for any number of peers.
 */
bool tess_mpi_requests_complete(void *argument) {
  tess_mpi_requests *requests = argument;
  POLL_WITHOUT_YIELDING;
  for (; requests->list.count > 0; requests->list.count--) {
    int complete = 0;
    MPI_Request *last = &requests->list.items[requests->list.count - 1];
    TESS_MPI(MPI_Test(last, &complete, MPI_STATUS_IGNORE));
    if (!complete) return false;
    requests->pace->completions++;
  }
  requests->pace->polled_bytes -= requests->bytes;
  requests->bytes = 0;
  return true;
}

/* Within a machine Open MPI sends up to 4 KiB at once, header included. For a longer message the
 * two ranks first shake hands and then call the kernel, which takes longer than a few short
 * messages do. Those begin on whole cache lines of the message. */
static int64_t chunk_bytes(const tess_mpi_requests *requests, const tess_message *message) {
  enum { LINE_BYTES = 64, EAGER_BYTES = 62 * LINE_BYTES, MOST_EAGER_CHUNKS = 5 };
  const int64_t chunks = tess_divide_up(message->bytes, EAGER_BYTES);
  if (chunks < 2 || chunks > MOST_EAGER_CHUNKS) return CHUNK_BYTES;
  const bool is_near = requests->nodes && requests->nodes[message->peer] == requests->own_node;
  return is_near ? tess_round_up(tess_divide_up(message->bytes, chunks), LINE_BYTES) : CHUNK_BYTES;
}

static void start_message(tess_mpi_requests *requests, const tess_message *message, bool sends,
                          MPI_Comm communicator) {
  const int64_t chunk = chunk_bytes(requests, message);
  for (int64_t at = 0; at < message->bytes; at += chunk) {
    char *data = (char *)message->data + at;
    const int count = (int)tess_least(message->bytes - at, chunk), peer = message->peer;
    MPI_Request *request = tess_mpi_add_request(requests, count);
    if (sends) {
      TESS_MPI(MPI_Isend(data, count, MPI_BYTE, peer, TESS_TAG_EXCHANGE, communicator, request));
    } else {
      TESS_MPI(MPI_Irecv(data, count, MPI_BYTE, peer, TESS_TAG_EXCHANGE, communicator, request));
    }
  }
}

/* A receive whose message is on offer may copy it at once, while the peer waits for ours. So the
 * sends come first. */
void tess_mpi_start_exchange(tess_mpi_requests *requests, const tess_exchange *messages,
                             MPI_Comm communicator) {
  for (int64_t i = 0; i < messages->send_count; i++) {
    start_message(requests, &messages->sends[i], true, communicator);
  }
  for (int64_t i = 0; i < messages->receive_count; i++) {
    start_message(requests, &messages->receives[i], false, communicator);
  }
}

static MPI_Comm world_of(const tess_comm_link *link) { return ((const mpi_link *)link)->world; }

MPI_Comm tess_mpi_communicator(const tess_comm *comm) {
  return comm->link->mpi_version ? world_of(comm->link) : MPI_COMM_NULL;
}

/* A request that a fault abandons may use its memory whenever MPI is next called, and a collective
 * cannot be cancelled. So where faults are returned, MPI is given a copy, which a fault leaks. */
static void *stage(const tess_comm *comm, const void *data, int64_t bytes) {
  return comm->fault ? tess_duplicate(data, bytes, 1) : (void *)data;
}

/* `result` is where the copy's new values go, or NULL. */
static void unstage(const tess_comm *comm, void *staged, void *result, int64_t bytes) {
  if (!comm->fault) return;
  if (result && bytes > 0) memcpy(result, staged, (size_t)bytes);
  free(staged);
}

static void run_exchange(tess_comm *comm, const tess_exchange *messages, const char *what) {
  tess_mpi_requests requests = {&comm->pace};
  tess_mpi_start_exchange(&requests, messages, world_of(comm->link));
  tess_comm_wait(comm, tess_mpi_requests_complete, &requests, what);
  free(requests.list.items);
}

static void exchange(tess_comm *comm, const tess_exchange *messages, const char *what) {
  if (!comm->fault) {
    run_exchange(comm, messages, what);
    return;
  }
  const int64_t sends = messages->send_count, count = sends + messages->receive_count;
  TESS_AUTO_FREE tess_message *staged = TESS_NEW(tess_message, count);
  for (int64_t i = 0; i < count; i++) {
    staged[i] = i < sends ? messages->sends[i] : messages->receives[i - sends];
    staged[i].data = stage(comm, staged[i].data, staged[i].bytes);
  }
  tess_exchange copies = *messages;
  copies.sends = staged;
  copies.receives = staged + sends;
  run_exchange(comm, &copies, what);
  for (int64_t i = 0; i < count; i++) {
    void *result = i < sends ? NULL : messages->receives[i - sends].data;
    unstage(comm, staged[i].data, result, staged[i].bytes);
  }
}

static bool is_complete(void *request) {
  POLL_WITHOUT_YIELDING;
  int complete = 0;
  TESS_MPI(MPI_Test(request, &complete, MPI_STATUS_IGNORE));
  return complete;
}

static void wait_for_request(tess_comm *comm, MPI_Request *request, int64_t bytes,
                             const char *what) {
  comm->pace.polled_bytes += bytes;
  tess_comm_wait(comm, is_complete, request, what);
  comm->pace.polled_bytes -= bytes;
}

static void barrier(tess_comm *comm) {
  MPI_Request request;
  TESS_MPI(MPI_Ibarrier(world_of(comm->link), &request));
  wait_for_request(comm, &request, 0, "the other ranks");
}

static void all_gather(tess_comm *comm, const void *mine, void *all, int bytes) {
  const int64_t total = (int64_t)bytes * comm->rank_count;
  void *sent = stage(comm, mine, bytes), *gathered = stage(comm, all, total);
  MPI_Request request;
  TESS_MPI(MPI_Iallgather(sent, bytes, MPI_BYTE, gathered, bytes, MPI_BYTE, world_of(comm->link),
                          &request));
  wait_for_request(comm, &request, total, "the other ranks");
  unstage(comm, sent, NULL, bytes);
  unstage(comm, gathered, all, total);
}

static void broadcast(tess_comm *comm, void *data, int64_t bytes, int root) {
  char *staged = stage(comm, data, bytes);
  for (int64_t at = 0; at < bytes; at += CHUNK_BYTES) {
    MPI_Request request;
    const int count = (int)tess_least(bytes - at, CHUNK_BYTES);
    TESS_MPI(MPI_Ibcast(staged + at, count, MPI_BYTE, root, world_of(comm->link), &request));
    wait_for_request(comm, &request, count, "a broadcast");
  }
  unstage(comm, staged, comm->rank == root ? NULL : data, bytes);
}

MPI_Op tess_mpi_operation(tess_reduction reduction) {
  if (reduction == TESS_SUM) return MPI_SUM;
  return reduction == TESS_MAX ? MPI_MAX : MPI_MIN;
}

static void all_reduce(tess_comm *comm, int64_t *values, int64_t count, tess_reduction reduction) {
  const int64_t chunk = CHUNK_BYTES / sizeof *values;
  MPI_Datatype type = reduction == TESS_SUM ? MPI_UINT64_T : MPI_INT64_T;
  const int64_t bytes = count * (int64_t)sizeof *values;
  int64_t *staged = stage(comm, values, bytes);
  for (int64_t at = 0; at < count; at += chunk) {
    MPI_Request request;
    const int part = (int)tess_least(count - at, chunk);
    TESS_MPI(MPI_Iallreduce(MPI_IN_PLACE, staged + at, part, type, tess_mpi_operation(reduction),
                            world_of(comm->link), &request));
    wait_for_request(comm, &request, part * (int64_t)sizeof *values, "the other ranks");
  }
  unstage(comm, staged, values, bytes);
}

static void post(tess_comm_link *self, int peer, tess_notice kind, const char *data, int bytes) {
  const int tag = TESS_TAG_FIRST_NOTICE + (int)kind;
  MPI_Request request;
  if (MPI_Isend(data, bytes, MPI_BYTE, peer, tag, world_of(self), &request) == MPI_SUCCESS) {
    MPI_Request_free(&request);
  }
}

static int take(tess_comm_link *self, tess_notice kind, char *data, int bytes) {
  POLL_WITHOUT_YIELDING;
  const int tag = TESS_TAG_FIRST_NOTICE + (int)kind;
  int found = 0;
  MPI_Status status;
  if (MPI_Iprobe(MPI_ANY_SOURCE, tag, world_of(self), &found, &status) != MPI_SUCCESS || !found) {
    return -1;
  }
  MPI_Recv(data, bytes, MPI_BYTE, status.MPI_SOURCE, tag, world_of(self), MPI_STATUS_IGNORE);
  return status.MPI_SOURCE;
}

/* Given any other communicator, MPICH leaves the launcher unaware and the job running. */
static void abort_job(int exit_status) { MPI_Abort(MPI_COMM_WORLD, exit_status); }

static tess_status check_duplicate(const tess_comm_link *self) {
  (void)self;
  int level = MPI_THREAD_SINGLE;
  TESS_MPI(MPI_Query_thread(&level));
  if (level == MPI_THREAD_MULTIPLE) return TESS_OK;
  return tess_fail(TESS_ERROR_UNSUPPORTED,
                   "a background thread cannot reach the other ranks without MPI_THREAD_MULTIPLE: "
                   "give the tess_init that starts MPI the option `background_link` "
                   "(TESSERA_BACKGROUND_LINK=1), or ask MPI_Init_thread for that level");
}

static tess_comm_link *duplicate(const tess_comm_link *self) {
  return tess_mpi_link_open(world_of(self));
}

static void close_link(tess_comm_link *self) {
  TESS_MPI(MPI_Comm_free(&((mpi_link *)self)->world));
  open_links--;
  free(self);
}

/* The calls that make communicators spin, so a rank that is early waits for the others here. */
static void await_ranks(MPI_Comm parent) {
  MPI_Request request;
  TESS_MPI(MPI_Ibarrier(parent, &request));
  tess_pacer pacer = {&(tess_pace){.shares_core = true}};
  while (!is_complete(&request)) tess_pacer_rest(&pacer);
  tess_pacer_end(&pacer);
}

/* MPI knows better than a host name which ranks share a machine. The least of them names it. */
static void name_machine(mpi_link *link) {
  MPI_Comm machine;
  int least = link->table.rank;
  TESS_MPI(MPI_Comm_split_type(link->world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine));
  TESS_MPI(MPI_Bcast(&least, 1, MPI_INT, 0, machine));
  TESS_MPI(MPI_Comm_free(&machine));
  snprintf(link->machine, sizeof link->machine, "the machine of rank %d", least);
}

/* SLURM's variable comes last, since other launchers inherit a stale one. */
static int place_in_job(int rank_count) {
  static const char *const variables[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",
                                          "SLURM_LOCALID"};
  int job_size = 0;
  TESS_MPI(MPI_Comm_size(MPI_COMM_WORLD, &job_size));
  for (int i = 0; rank_count < job_size && i < TESS_COUNT(variables); i++) {
    const char *text = getenv(variables[i]);
    const long place = text && *text ? strtol(text, NULL, 10) : -1;
    if (place >= 0 && place <= INT_MAX) return (int)place;
  }
  return -1;
}

tess_comm_link *tess_mpi_link_open(MPI_Comm parent) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, find_open_mpi_switch);
  mpi_link *link = TESS_NEW(mpi_link, 1);
  link->table = (tess_comm_link){.mpi_version = link->version,
                                 .machine = link->machine,
                                 .exchange = exchange,
                                 .barrier = barrier,
                                 .all_gather = all_gather,
                                 .broadcast = broadcast,
                                 .all_reduce = all_reduce,
                                 .check_duplicate = check_duplicate,
                                 .duplicate = duplicate,
                                 .close = close_link,
                                 .post = post,
                                 .take = take,
                                 .abort = abort_job,
                                 .check_library = check_library,
                                 .end_library = end_library};
  open_links++;
  await_ranks(parent);
  TESS_MPI(MPI_Comm_dup(parent, &link->world));
  TESS_MPI(MPI_Comm_set_errhandler(link->world, MPI_ERRORS_RETURN));
  TESS_MPI(MPI_Comm_rank(link->world, &link->table.rank));
  TESS_MPI(MPI_Comm_size(link->world, &link->table.rank_count));
  name_machine(link);
  link->table.place_in_job = place_in_job(link->table.rank_count);
  int length = 0;
  TESS_MPI(MPI_Get_library_version(link->version, &length));
  link->version[strcspn(link->version, ",\n")] = '\0';
  return &link->table;
}
