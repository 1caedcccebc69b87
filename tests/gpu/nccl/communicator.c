/* The stand-in's communicators: how ranks meet, what polling one does, and how it ends. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/clock.h"
#include "gpu/nccl/stand_in.h"

enum {
  POLLS_IN_PROGRESS = 2,    /* before accepted calls reach their stream */
  POLLS_BEFORE_RUNNING = 32 /* by then the host is waiting, and perhaps a peer for it */
  ,
  BLOCKED_MICROSECONDS = 50,
  ABORT_PATIENCE_SECONDS = 4 /* less than the library waits for an abort */
};

/* Work in a stream may outlive ncclCommAbort, so a communicator is never freed. */
static ncclComm_t _Atomic newest;
static const char *_Atomic last_words = "";

/* The file of the id that this process made last. It stays open for the others to find. */
static int offered_file = -1;

void fail(ncclComm_t comm, ncclResult_t failure, const char *words) {
  last_words = words;
  comm->failure = failure;
}

const char *ncclGetLastError(ncclComm_t comm) {
  (void)comm;
  return last_words;
}

const char *ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "unhandled cuda error";
    case ncclSystemError: return "system error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "a remote process ended, or the network failed";
    case ncclInProgress: return "in progress";
    default: return "unknown result";
  }
}

static int emulated_version(void) {
  return (int)tess_emulator_setting("TESSERA_EMULATED_NCCL_VERSION", NCCL_VERSION(2, 28, 9));
}

ncclResult_t ncclGetVersion(int *version) {
  *version = emulated_version();
  return ncclSuccess;
}

/* Before 2.27 a non-blocking call works on lists in the calling thread's storage. Up to 2.25 only
 * the same communicator's next call empties them, and any other one follows a stale pointer. 2.26
 * is held to the same rule, though a poll may get there first. */
static _Thread_local ncclComm_t left_in_thread;

static bool is_old(void) { return emulated_version() < NCCL_VERSION(2, 27, 0); }

void leave_call_in_thread(ncclComm_t comm) {
  if (is_old() && !comm->blocks) left_in_thread = comm;
}

void check_thread(ncclComm_t comm) {
  if (!left_in_thread || left_in_thread == comm) return;
  tess_emulator_refuse("NCCL before 2.27 crashes or hangs on a thread's second communicator");
}

static void connect_once(ncclComm_t comm, int connection) {
  const uint64_t bit = UINT64_C(1) << connection;
  const size_t bytes = (size_t)tess_emulator_setting("TESSERA_EMULATED_NCCL_MEMORY", 0);
  if ((comm->connections & bit) || bytes == 0) return;
  comm->connections |= bit;
  if (cudaMalloc(&comm->buffers[connection], bytes) == cudaSuccess) return;
  (void)cudaGetLastError();
  fail(comm, ncclUnhandledCudaError, "Cuda failure 'out of memory'");
}

/* Small collectives take another algorithm than large ones, and so other connections. */
void connect_for(ncclComm_t comm, const call *c) {
  const signature *of = &c->signature;
  const int way = of->kind <= RECEIVE ? c->peer : of->count * size_of(of->type) >= 4096;
  connect_once(comm, of->kind <= RECEIVE ? 2 * way + (int)of->kind
                                         : 2 * MOST_RANKS + 2 * (int)of->kind + way);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  if (tess_emulator_injects("nccl-id")) return ncclSystemError;
  if (offered_file >= 0) close(offered_file);
  offered_file = memfd_create("emulated-nccl", MFD_CLOEXEC);
  if (offered_file < 0 || ftruncate(offered_file, sizeof(meeting)) != 0) return ncclSystemError;
  *uniqueId = (ncclUniqueId){{0}};
  snprintf(uniqueId->internal, sizeof uniqueId->internal, "/proc/%d/fd/%d", getpid(), offered_file);
  return ncclSuccess;
}

static meeting *find_meeting(const ncclUniqueId *id) {
  const int file = open(id->internal, O_RDWR | O_CLOEXEC);
  void *mapped = mmap(NULL, sizeof(meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) tess_emulator_refuse("an id that ncclGetUniqueId did not make");
  close(file);
  return mapped;
}

static void join(ncclComm_t comm) {
  member *mine = &comm->meeting->members[comm->rank];
  if (mine->presence != ABSENT) tess_emulator_refuse("two ranks join NCCL as %d", comm->rank);
  struct cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, comm->device);
  const char *host = getenv("NCCL_HOSTID");
  snprintf(mine->host, sizeof mine->host, "%s", host ? host : "");
  mine->gpu = properties.uuid;
  mine->rank_count = comm->rank_count;
  mine->presence = JOINED;
}

static ncclResult_t create(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                           bool blocks) {
  check_thread(NULL);
  if (rank < 0 || rank >= nranks || nranks > MOST_RANKS) {
    tess_emulator_refuse("NCCL rank %d of %d, where %d fit", rank, nranks, MOST_RANKS);
  }
  ncclComm_t made = calloc(1, sizeof *made);
  made->meeting = find_meeting(&commId);
  made->rank = rank;
  made->rank_count = nranks;
  made->blocks = blocks;
  made->older = atomic_exchange(&newest, made);
  cudaGetDevice(&made->device);
  connect_once(made, MOST_CONNECTIONS - 1);
  if (tess_emulator_injects("nccl-connect")) {
    fail(made, ncclSystemError, "an injected failure to connect");
  } else if (!tess_emulator_injects("nccl-absent")) {
    join(made);
  }
  *comm = made;
  return blocks ? block_on(made) : ncclInProgress;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
  const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
  const bool blocks = !config || config->magic != initial.magic || config->blocking != 0;
  if (blocks && (!is_old() || gettid() == getpid())) {
    tess_emulator_refuse("a blocking NCCL communicator can hang inside any call");
  }
  return create(comm, nranks, commId, rank, blocks);
}

/* For the baselines of `tessera bench`, which may block the program. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  return create(comm, nranks, commId, rank, true);
}

static bool share_a_gpu(const member *a, const member *b) {
  return memcmp(&a->gpu, &b->gpu, sizeof a->gpu) == 0 && strcmp(a->host, b->host) == 0;
}

static void try_to_connect(ncclComm_t comm) {
  const member *members = comm->meeting->members;
  for (int rank = 0; rank < comm->rank_count; rank++) {
    if (members[rank].presence == ABSENT) return;
    if (members[rank].rank_count != comm->rank_count) {
      tess_emulator_refuse("ranks join NCCL as one of %d and as one of %d", comm->rank_count,
                           members[rank].rank_count);
    }
    for (int other = 0; other < rank; other++) {
      if (share_a_gpu(&members[rank], &members[other])) {
        fail(comm, ncclInvalidUsage, "Duplicate GPU detected");
      }
    }
  }
  comm->connected = true;
}

/* What NCCL's own thread would do meanwhile, or a blocking call itself. */
static ncclResult_t advance(ncclComm_t comm) {
  if (comm->polls > POLLS_IN_PROGRESS && !comm->connected) try_to_connect(comm);
  if (comm->polls > POLLS_IN_PROGRESS && comm->unlaunched.calls) launch(&comm->unlaunched);
  const bool busy = !comm->connected || comm->unlaunched.calls;
  return comm->failure == ncclSuccess && busy ? ncclInProgress : comm->failure;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  if (!comm || comm->ended) tess_emulator_refuse("a poll of an NCCL communicator that is gone");
  if (comm->polls < POLLS_BEFORE_RUNNING) comm->polls++;
  if (comm->polls >= POLLS_BEFORE_RUNNING && comm->in_flight > 0) tess_emulator_progress();
  *asyncError = comm->blocks ? comm->failure : advance(comm);
  return ncclSuccess;
}

ncclResult_t block_on(ncclComm_t comm) {
  comm->polls = POLLS_IN_PROGRESS + 1;
  ncclResult_t state = ncclInProgress;
  while ((state = advance(comm)) == ncclInProgress) usleep(BLOCKED_MICROSECONDS);
  return state;
}

static void leave(ncclComm_t comm, presence how) {
  if (atomic_exchange(&comm->ended, true)) tess_emulator_refuse("an NCCL communicator ends twice");
  member *mine = &comm->meeting->members[comm->rank];
  if (mine->presence == JOINED) mine->presence = how;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm->connected || comm->unlaunched.calls) {
    tess_emulator_refuse("ncclCommDestroy while the communicator says ncclInProgress");
  }
  while (comm->in_flight > 0) tess_emulator_progress();
  leave(comm, DESTROYED);
  for (int i = 0; i < MOST_CONNECTIONS; i++) cudaFree(comm->buffers[i]);
  munmap(comm->meeting, sizeof(meeting));
  return ncclSuccess;
}

static bool any_kernel_is_stuck(void) {
  for (ncclComm_t each = newest; each; each = each->older) {
    if (!each->ended && each->failure != ncclSuccess && each->in_flight > 0) return true;
  }
  return false;
}

/* It frees device memory, which waits for the kernels of all communicators. */
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  leave(comm, ABORTED);
  for (const double start = tess_seconds(); any_kernel_is_stuck(); usleep(BLOCKED_MICROSECONDS)) {
    if (tess_seconds() - start < ABORT_PATIENCE_SECONDS) continue;
    tess_emulator_refuse("ncclCommAbort would hang behind another communicator's kernel");
  }
  return ncclSuccess;
}
