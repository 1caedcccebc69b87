/* One NCCL communicator. */
#include "comm/transport/nccl/communicator.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

#include "core/status.h"
#include "core/thread.h"
#include "device/cuda/gpu.h"

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 18, 0)
#error "Tessera needs NCCL 2.18 or later"
#endif

_Static_assert(sizeof(tess_nccl_id) == sizeof(ncclUniqueId), "an id is passed on as bytes");

/* Well above what NCCL takes for one communicator's buffers. */
static const size_t HEADROOM_BYTES = (size_t)2 << 30;

typedef ncclResult_t task(tess_communicator *self);

struct tess_communicator {
  tess_backend *backend;
  ncclUniqueId id;
  int size, own;
  ncclComm_t handle;
  bool blocking;
  const char *activity;         /* the last thing asked of it, for messages */
  _Atomic ncclResult_t failure; /* the first */
  TESS_VECTOR(tess_nccl_call) calls;
  tess_nccl_history history;
  bool will_allocate; /* for the listed calls */

  pthread_t thread;
  sem_t wake;            /* posted once for each task, and once for the end */
  task *_Atomic running; /* on the thread, or NULL */
  ncclResult_t (*end)(ncclComm_t handle);
};

static bool describe(const char *activity, ncclResult_t result, tess_problem *problem) {
  const char *detail = ncclGetLastError(NULL);
  const bool detailed = detail && *detail;
  return TESS_PROBLEM(problem, "NCCL failed in %s: %s%s%s", activity, ncclGetErrorString(result),
                      detailed ? ": " : "", detailed ? detail : "");
}

bool tess_communicator_identify(tess_nccl_id *id, tess_problem *problem) {
  TESS_ON_GPU;
  ncclUniqueId unique;
  const ncclResult_t result = ncclGetUniqueId(&unique);
  if (result != ncclSuccess) return describe("ncclGetUniqueId", result, problem);
  memcpy(id, &unique, sizeof unique);
  return true;
}

static void note(tess_communicator *self, ncclResult_t result) {
  ncclResult_t none = ncclSuccess;
  if (result != ncclInProgress) atomic_compare_exchange_strong(&self->failure, &none, result);
}

static ncclResult_t connect_ranks(tess_communicator *self) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = self->blocking;
  return ncclCommInitRankConfig(&self->handle, self->size, self->id, self->own, &config);
}

static ncclResult_t issue_calls(tess_communicator *self) {
  const int64_t count = self->calls.count;
  self->calls.count = 0;
  return tess_nccl_issue(self->calls.items, count, self->handle,
                         self->backend->communication.stream);
}

/* The end comes after any task, since NCCL would free the communicator under a blocking call. */
static void *serve(void *argument) {
  tess_communicator *self = argument;
  (void)cudaSetDevice(tess_cuda_ordinal());
  for (;;) {
    while (sem_wait(&self->wake) != 0) continue;
    task *given = self->running;
    if (!given) break;
    note(self, given(self));
    self->running = NULL;
  }
  if (self->handle) (void)self->end(self->handle);
  if (self->end == ncclCommAbort) return NULL; /* the caller's thread may yet look at it */
  sem_destroy(&self->wake);
  free(self->calls.items);
  free(self->history.peers);
  free(self);
  return NULL;
}

static void start(tess_communicator *self, task *given, const char *activity) {
  self->activity = activity;
  if (self->failure != ncclSuccess) return;
  if (self->blocking) {
    self->running = given;
    sem_post(&self->wake);
    return;
  }
  TESS_ON_GPU;
  note(self, given(self));
}

static size_t free_bytes(void) {
  TESS_ON_GPU;
  size_t unused = 0, total = 0;
  TESS_CUDA_CALL(cudaMemGetInfo, &unused, &total);
  return unused;
}

/* NCCL cannot recover from a failed allocation. Trimming waits for the GPU, so it is done only
 * where memory is short. */
static void make_room(tess_backend *backend) {
  if (backend->trim_pool && free_bytes() < HEADROOM_BYTES) backend->trim_pool(backend);
}

/* The library that is loaded need not be the one that the module was built against. */
static bool has_sound_non_blocking_mode(void) {
  int version = 0;
  return ncclGetVersion(&version) == ncclSuccess && version >= NCCL_VERSION(2, 27, 0);
}

tess_communicator *tess_communicator_open(tess_backend *backend, const tess_nccl_id *id, int size,
                                          int own) {
  tess_communicator *self = TESS_NEW(tess_communicator, 1);
  self->backend = backend;
  memcpy(&self->id, id, sizeof self->id);
  self->size = size;
  self->own = own;
  self->blocking = !has_sound_non_blocking_mode();
  self->history.peers = TESS_NEW(uint8_t, size);
  sem_init(&self->wake, 0, 0);
  self->thread = tess_thread_start(serve, self, "NCCL");
  make_room(backend);
  start(self, connect_ranks, "connecting");
  return self;
}

void tess_communicator_add(tess_communicator *self, tess_nccl_call call) {
  *TESS_APPEND(self->calls) = call;
  self->will_allocate |= tess_nccl_history_add(&self->history, &call);
}

void tess_communicator_start(tess_communicator *self, const char *activity) {
  if (self->will_allocate) make_room(self->backend);
  self->will_allocate = false;
  start(self, issue_calls, activity);
}

tess_connection tess_communicator_state(tess_communicator *self, tess_problem *problem) {
  task *running = self->running;
  ncclResult_t state = ncclSuccess;
  if (running != connect_ranks && self->handle && self->failure == ncclSuccess) {
    note(self, ncclCommGetAsyncError(self->handle, &state));
    note(self, state);
  }
  if (self->failure != ncclSuccess) {
    describe(self->activity, self->failure, problem);
    return TESS_UNCONNECTED;
  }
  return running || state == ncclInProgress ? TESS_CONNECTING : TESS_CONNECTED;
}

bool tess_communicator_ready(tess_communicator *self) {
  tess_problem problem;
  const tess_connection state = tess_communicator_state(self, &problem);
  if (state == TESS_UNCONNECTED) tess_fatal(TESS_ERROR_COMMUNICATION, "%s", problem.text);
  return state == TESS_CONNECTED;
}

pthread_t tess_communicator_end(tess_communicator *self, ncclResult_t (*end)(ncclComm_t handle)) {
  const pthread_t thread = self->thread;
  if (end == ncclCommAbort) note(self, ncclInvalidUsage); /* so nobody asks the dead handle */
  self->end = end;
  sem_post(&self->wake);
  return thread;
}
