/* The stand-in's communicators: how ranks meet, what polling one does, and how it ends. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "gpu/nccl/stand_in.h"

enum {
  POLLS_IN_PROGRESS = 2,    /* before accepted calls reach their stream */
  POLLS_BEFORE_RUNNING = 32 /* by then the host is waiting, and perhaps a peer for it */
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
    case ncclSystemError: return "system error";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclRemoteError: return "a remote process ended, or the network failed";
    case ncclInProgress: return "in progress";
    default: return "unknown result";
  }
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

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
  const ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;
  if (!config || config->magic != initial.magic || config->blocking != 0) {
    tess_emulator_refuse("a blocking NCCL communicator can hang inside any call");
  }
  if (rank < 0 || rank >= nranks || nranks > MOST_RANKS) {
    tess_emulator_refuse("NCCL rank %d of %d, where %d fit", rank, nranks, MOST_RANKS);
  }
  ncclComm_t made = calloc(1, sizeof *made);
  made->meeting = find_meeting(&commId);
  made->rank = rank;
  made->rank_count = nranks;
  made->older = atomic_exchange(&newest, made);
  cudaGetDevice(&made->device);
  if (tess_emulator_injects("nccl-connect")) {
    fail(made, ncclSystemError, "an injected failure to connect");
  } else if (!tess_emulator_injects("nccl-absent")) {
    join(made);
  }
  *comm = made;
  return ncclInProgress;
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

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  if (!comm || comm->ended) tess_emulator_refuse("a poll of an NCCL communicator that is gone");
  comm->polls += comm->polls < POLLS_BEFORE_RUNNING;
  if (comm->polls > POLLS_IN_PROGRESS && !comm->connected) try_to_connect(comm);
  if (comm->polls > POLLS_IN_PROGRESS && comm->unlaunched.calls) launch(&comm->unlaunched);
  if (comm->polls == POLLS_BEFORE_RUNNING && comm->in_flight > 0) tess_emulator_progress();
  const bool busy = !comm->connected || comm->unlaunched.calls;
  *asyncError = comm->failure == ncclSuccess && busy ? ncclInProgress : comm->failure;
  return ncclSuccess;
}

ncclResult_t block_on(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclInProgress)
    sched_yield();
  return state;
}

/* For the baselines of `tessera bench`. The library's own communicators must not block. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  ncclCommInitRankConfig(comm, nranks, commId, rank, &config);
  (*comm)->blocks = true;
  return block_on(*comm);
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
  munmap(comm->meeting, sizeof(meeting));
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  leave(comm, ABORTED);
  return ncclSuccess;
}
