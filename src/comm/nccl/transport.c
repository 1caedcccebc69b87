/* The NCCL transport: each move is one NCCL group on the communication stream. What is only moved
 * goes as bytes, so that every dtype does. */
#include "comm/nccl/transport.h"

#include <pthread.h>

#include "comm/nccl/communicators.h"
#include "comm/nccl/watchdog.h"
#include "device/cuda/gpu.h"

typedef struct nccl_transport {
  tess_transport base;
  tess_communicators communicators;
  cudaStream_t stream;
  tess_communicator *busy; /* the one last started, until its work is in the stream */
  tess_watchdog *watchdog;
  pthread_mutex_t lock; /* recursive; NCCL takes one thread at a time on a communicator */
} nccl_transport;

static nccl_transport *lock(tess_transport *self) {
  nccl_transport *nccl = (nccl_transport *)self;
  pthread_mutex_lock(&nccl->lock);
  return nccl;
}

static void unlock(nccl_transport *const *nccl) { pthread_mutex_unlock(&(*nccl)->lock); }

#define LOCKED __attribute__((cleanup(unlock))) nccl_transport *const

/* A collective in NCCL's terms. The group's counts are in elements, of `units` items each. */
typedef struct native_call {
  const tess_group *group;
  const char *source;
  char *target;
  ncclDataType_t type;
  ncclRedOp_t operation;
  size_t element_size, units;
  tess_communicator *communicator;
  cudaStream_t stream;
} native_call;

static void begin_group(tess_communicator *communicator, const char *activity) {
  communicator->activity = activity;
  tess_communicator_note(communicator, ncclGroupStart());
}

/* A failure is raised only now, since NCCL cannot be aborted inside a group. */
static void end_group(nccl_transport *nccl, tess_communicator *communicator) {
  tess_communicator_note(communicator, ncclGroupEnd());
  nccl->busy = tess_communicator_ready(communicator) ? NULL : communicator;
}

static void exchange(tess_transport *self, const tess_exchange *messages) {
  if (messages->send_count + messages->receive_count == 0) return;
  LOCKED nccl = lock(self);
  TESS_ON_GPU;
  tess_communicator *world = nccl->communicators.world;
  begin_group(world, "an exchange of tiles");
  for (int64_t i = 0; i < messages->receive_count; i++) {
    const tess_message *in = &messages->receives[i];
    tess_communicator_note(world, ncclRecv(in->data, (size_t)in->bytes, ncclUint8, in->peer,
                                           world->handle, nccl->stream));
  }
  for (int64_t i = 0; i < messages->send_count; i++) {
    const tess_message *out = &messages->sends[i];
    tess_communicator_note(world, ncclSend(out->data, (size_t)out->bytes, ncclUint8, out->peer,
                                           world->handle, nccl->stream));
  }
  end_group(nccl, world);
}

static bool is_even(const tess_group *group) {
  for (int member = 1; member < group->size; member++) {
    if (group->counts[member] != group->counts[0]) return false;
  }
  return true;
}

static size_t items_of(const native_call *call, int member) {
  return (size_t)call->group->counts[member] * call->units;
}

static void broadcast_from(const native_call *call, int root, char *target) {
  const char *source = call->group->own == root ? call->source : target;
  /* A root that wants no copy broadcasts in place, which writes nothing. */
  tess_communicator_note(
      call->communicator,
      ncclBroadcast(source, target ? target : (char *)source, items_of(call, root), call->type,
                    root, call->communicator->handle, call->stream));
}

static void reduce_to(const native_call *call, int root, const char *source) {
  char *target = call->group->own == root ? call->target : NULL;
  tess_communicator_note(call->communicator, ncclReduce(source, target, items_of(call, root),
                                                        call->type, call->operation, root,
                                                        call->communicator->handle, call->stream));
}

static void broadcast(const native_call *call) {
  broadcast_from(call, call->group->root, call->target);
}

static void reduce(const native_call *call) { reduce_to(call, call->group->root, call->source); }

static void all_reduce(const native_call *call) {
  tess_communicator_note(call->communicator,
                         ncclAllReduce(call->source, call->target, items_of(call, 0), call->type,
                                       call->operation, call->communicator->handle, call->stream));
}

static void all_gather(const native_call *call) {
  if (is_even(call->group)) {
    tess_communicator_note(call->communicator,
                           ncclAllGather(call->source, call->target, items_of(call, 0), call->type,
                                         call->communicator->handle, call->stream));
    return;
  }
  char *part = call->target;
  for (int member = 0; member < call->group->size; member++) {
    if (call->group->counts[member] > 0) broadcast_from(call, member, part);
    part += (size_t)call->group->counts[member] * call->element_size;
  }
}

static void reduce_scatter(const native_call *call) {
  if (is_even(call->group)) {
    tess_communicator_note(
        call->communicator,
        ncclReduceScatter(call->source, call->target, items_of(call, 0), call->type,
                          call->operation, call->communicator->handle, call->stream));
    return;
  }
  const char *part = call->source;
  for (int member = 0; member < call->group->size; member++) {
    if (call->group->counts[member] > 0) reduce_to(call, member, part);
    part += (size_t)call->group->counts[member] * call->element_size;
  }
}

/* NCCL has no bool or 16-bit integers, and its float extremes drop a NaN. */
static bool choose_arithmetic(tess_dtype dtype, tess_reduction reduction, native_call *call) {
  call->units = 1;
  call->operation = reduction == TESS_SUM ? ncclSum : reduction == TESS_MAX ? ncclMax : ncclMin;
  switch (dtype) {
    case TESS_I8: call->type = ncclInt8; return true;
    case TESS_U8: call->type = ncclUint8; return true;
    case TESS_I32: call->type = ncclInt32; return true;
    case TESS_U32: call->type = ncclUint32; return true;
    case TESS_I64: call->type = ncclInt64; return true;
    case TESS_U64: call->type = ncclUint64; return true;
    case TESS_F16: call->type = ncclFloat16; break;
    case TESS_BF16: call->type = ncclBfloat16; break;
    case TESS_F32: call->type = ncclFloat32; break;
    case TESS_F64: call->type = ncclFloat64; break;
    default: return false;
  }
  return reduction == TESS_SUM;
}

typedef struct native_pattern {
  const char *activity;
  void (*issue)(const native_call *call);
  bool reduces;
} native_pattern;

/* An all-to-all is NCCL's sends and receives anyway, so it is left to `exchange`. */
static const native_pattern native_patterns[TESS_PATTERN_POINT_TO_POINT + 1] = {
    [TESS_PATTERN_ALL_GATHER] = {"an all-gather", all_gather, false},
    [TESS_PATTERN_REDUCE_SCATTER] = {"a reduce-scatter", reduce_scatter, true},
    [TESS_PATTERN_ALL_REDUCE] = {"an all-reduce", all_reduce, true},
    [TESS_PATTERN_REDUCE] = {"a reduce", reduce, true},
    [TESS_PATTERN_BROADCAST] = {"a broadcast", broadcast, false}};

static bool collective(tess_transport *self, const tess_collective *wanted) {
  LOCKED nccl = lock(self);
  const native_pattern *pattern = &native_patterns[wanted->pattern];
  const size_t element_size = (size_t)tess_dtype_size(wanted->dtype);
  native_call call = {.group = wanted->group,
                      .source = wanted->source,
                      .target = wanted->target,
                      .type = ncclUint8,
                      .element_size = element_size,
                      .units = element_size,
                      .stream = nccl->stream};
  if (!pattern->issue) return false;
  if (pattern->reduces && !choose_arithmetic(wanted->dtype, wanted->reduction, &call)) return false;
  call.communicator = tess_communicator_of(&nccl->communicators, wanted->group);
  if (!call.communicator) return false;

  TESS_ON_GPU;
  begin_group(call.communicator, pattern->activity);
  pattern->issue(&call);
  end_group(nccl, call.communicator);
  return true;
}

static bool finished(tess_transport *self) {
  LOCKED nccl = lock(self);
  if (nccl->busy && tess_communicator_ready(nccl->busy)) nccl->busy = NULL;
  return !nccl->busy;
}

static void check(tess_transport *self) {
  LOCKED nccl = lock(self);
  for (tess_communicator *each = nccl->communicators.world; each; each = each->next) {
    (void)tess_communicator_ready(each);
  }
}

static void check_unless_in_use(void *self) {
  nccl_transport *nccl = self;
  if (pthread_mutex_trylock(&nccl->lock) != 0) return;
  check(&nccl->base);
  unlock(&nccl);
}

/* Without the lock, which a thread that is stuck may hold. */
static void abort_transport(tess_transport *self) {
  nccl_transport *nccl = (nccl_transport *)self;
  nccl->busy = NULL;
  tess_communicators_abort(&nccl->communicators);
}

static void close_transport(tess_transport *self) {
  tess_watchdog_stop(((nccl_transport *)self)->watchdog);
  tess_communicators_close(&((nccl_transport *)self)->communicators);
  free(self);
}

static tess_transport *open_transport(const tess_nccl_settings *settings) {
  nccl_transport *nccl = TESS_NEW(nccl_transport, 1);
  nccl->base = (tess_transport){.name = "nccl",
                                .on_device = true,
                                .exchange = exchange,
                                .collective = collective,
                                .finished = finished,
                                .check = check,
                                .abort = abort_transport,
                                .close = close_transport};
  nccl->stream = settings->backend->communication.stream;
  tess_communicators_open(&nccl->communicators, settings);
  nccl->lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  nccl->watchdog = tess_watchdog_start(settings->peers.timeout, check_unless_in_use, nccl);
  return &nccl->base;
}

static tess_connection connection(tess_transport *self, tess_problem *problem) {
  LOCKED nccl = lock(self);
  return tess_communicator_state(nccl->communicators.world, problem);
}

const tess_nccl_module tess_nccl = {tess_communicators_identify, open_transport, connection};
