/* A rank's NCCL communicators. */
#include "comm/nccl/communicators.h"

#include <pthread.h>
#include <string.h>
#include <time.h>

#include "core/status.h"
#include "device/cuda/gpu.h"

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 18, 0)
#error "Tessera needs NCCL 2.18 or later, for communicators that do not block"
#endif

_Static_assert(sizeof(tess_nccl_id) == sizeof(ncclUniqueId), "an id is passed on as bytes");

enum { ABORT_SECONDS = 5 };

static bool describe(const char *activity, ncclResult_t result, tess_problem *problem) {
  const char *detail = ncclGetLastError(NULL);
  const bool detailed = detail && *detail;
  return TESS_PROBLEM(problem, "NCCL failed in %s: %s%s%s", activity, ncclGetErrorString(result),
                      detailed ? ": " : "", detailed ? detail : "");
}

bool tess_communicators_identify(tess_nccl_id *id, tess_problem *problem) {
  TESS_ON_GPU;
  ncclUniqueId unique;
  const ncclResult_t result = ncclGetUniqueId(&unique);
  if (result != ncclSuccess) return describe("ncclGetUniqueId", result, problem);
  memcpy(id, &unique, sizeof unique);
  return true;
}

void tess_communicator_note(tess_communicator *communicator, ncclResult_t result) {
  if (result != ncclInProgress && communicator->refusal == ncclSuccess) {
    communicator->refusal = result;
  }
}

tess_connection tess_communicator_state(tess_communicator *communicator, tess_problem *problem) {
  ncclResult_t state = ncclSuccess;
  if (communicator->handle && communicator->refusal == ncclSuccess) {
    tess_communicator_note(communicator, ncclCommGetAsyncError(communicator->handle, &state));
    tess_communicator_note(communicator, state);
  }
  if (communicator->refusal != ncclSuccess) {
    describe(communicator->activity, communicator->refusal, problem);
    return TESS_UNCONNECTED;
  }
  return state == ncclInProgress ? TESS_CONNECTING : TESS_CONNECTED;
}

bool tess_communicator_ready(tess_communicator *communicator) {
  tess_problem problem;
  const tess_connection state = tess_communicator_state(communicator, &problem);
  if (state == TESS_UNCONNECTED) tess_fatal(TESS_ERROR_COMMUNICATION, "%s", problem.text);
  return state == TESS_CONNECTED;
}

static void start_connecting(tess_communicator *communicator, const tess_nccl_id *id, int own) {
  TESS_ON_GPU;
  ncclUniqueId unique;
  memcpy(&unique, id, sizeof unique);
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  communicator->activity = "connecting";
  tess_communicator_note(
      communicator,
      ncclCommInitRankConfig(&communicator->handle, communicator->size, unique, own, &config));
}

void tess_communicators_open(tess_communicators *all, const tess_nccl_settings *settings) {
  tess_communicator *world = TESS_NEW(tess_communicator, 1);
  world->size = settings->peers.rank_count;
  world->ranks = TESS_NEW(int, world->size);
  for (int rank = 0; rank < world->size; rank++) world->ranks[rank] = rank;
  *all = (tess_communicators){settings->peers, world, settings->most_groups};
  start_connecting(world, &settings->id, settings->peers.rank);
}

static bool is_ready(void *communicator) { return tess_communicator_ready(communicator); }

/* Members belong to different other groups, so they must ask each other whether there is room. */
static void connect_group(tess_communicators *all, const tess_group *group,
                          tess_communicator *communicator) {
  const tess_peers *peers = &all->peers;
  if (!peers->all(peers->comm, group, all->room > 0)) return;
  all->room--;
  tess_nccl_id id = {{0}};
  tess_problem problem;
  if (group->own == 0 && !tess_communicators_identify(&id, &problem)) {
    tess_fatal(TESS_ERROR_COMMUNICATION, "%s", problem.text);
  }
  peers->spread(peers->comm, group, &id, sizeof id);
  start_connecting(communicator, &id, group->own);
  peers->wait(peers->comm, is_ready, communicator, "NCCL to connect a group of ranks");
}

static bool serves(const tess_communicator *communicator, const tess_group *group) {
  return communicator->size == group->size &&
         memcmp(communicator->ranks, group->ranks, (size_t)group->size * sizeof(int)) == 0;
}

tess_communicator *tess_communicator_of(tess_communicators *all, const tess_group *group) {
  tess_communicator **link = &all->world;
  while (*link && !serves(*link, group)) link = &(*link)->next;
  if (!*link) {
    *link = TESS_NEW(tess_communicator, 1);
    (*link)->size = group->size;
    (*link)->ranks = tess_duplicate(group->ranks, group->size, sizeof(int));
    connect_group(all, group, *link);
  }
  return (*link)->handle ? *link : NULL;
}

/* ncclCommDestroy and ncclCommAbort block even on these communicators, so they run on a thread that
 * the caller can stop waiting for. The thread owns its job. */
typedef struct ending {
  tess_communicator *list;
  ncclResult_t (*end)(ncclComm_t handle);
  int device;
} ending;

static void *end_all(void *argument) {
  TESS_AUTO_FREE ending *job = argument;
  (void)cudaSetDevice(job->device);
  while (job->list) {
    TESS_AUTO_FREE tess_communicator *communicator = job->list;
    job->list = communicator->next;
    if (communicator->handle) (void)job->end(communicator->handle);
    free(communicator->ranks);
  }
  return NULL;
}

/* False if there is nothing to wait for. */
static bool start_ending(tess_communicators *all, ncclResult_t (*end)(ncclComm_t handle),
                         pthread_t *thread) {
  if (!all->world) return false;
  ending *job = TESS_NEW(ending, 1);
  *job = (ending){TESS_TAKE(all->world), end, tess_cuda_ordinal()};
  if (pthread_create(thread, NULL, end_all, job) == 0) return true;
  end_all(job);
  return false;
}

static bool has_ended(void *thread) { return pthread_tryjoin_np(*(pthread_t *)thread, NULL) == 0; }

void tess_communicators_close(tess_communicators *all) {
  pthread_t thread;
  if (!start_ending(all, ncclCommDestroy, &thread)) return;
  all->peers.wait(all->peers.comm, has_ended, &thread, "NCCL to close its connections");
}

void tess_communicators_abort(tess_communicators *all) {
  pthread_t thread;
  if (!start_ending(all, ncclCommAbort, &thread)) return;
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += ABORT_SECONDS;
  if (pthread_timedjoin_np(thread, NULL, &deadline) != 0) pthread_detach(thread);
}
