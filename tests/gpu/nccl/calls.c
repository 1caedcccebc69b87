/* The stand-in's groups and calls: what can be refused from one rank's arguments. */
#include <stdlib.h>

#include "gpu/nccl/stand_in.h"

/* nccl.h declares these without a prototype. */
ncclResult_t ncclGroupStart(void);  // NOLINT(readability-redundant-declaration)
ncclResult_t ncclGroupEnd(void);    // NOLINT(readability-redundant-declaration)

static _Thread_local int depth;
static _Thread_local group open_group;
static _Thread_local ncclResult_t group_failure;

const char *name_of(kind of) {
  static const char *const names[] = {"ncclSend",         "ncclRecv",      "ncclBroadcast",
                                      "ncclReduce",       "ncclAllReduce", "ncclAllGather",
                                      "ncclReduceScatter"};
  return names[of];
}

size_t size_of(ncclDataType_t type) {
  static const size_t sizes[] = {
      [ncclInt8] = 1,    [ncclUint8] = 1,   [ncclInt32] = 4,   [ncclUint32] = 4,
      [ncclInt64] = 8,   [ncclUint64] = 8,  [ncclFloat16] = 2, [ncclFloat32] = 4,
      [ncclFloat64] = 8, [ncclBfloat16] = 2};
  if ((size_t)type >= sizeof sizes / sizeof *sizes)
    tess_emulator_refuse("the unknown NCCL type %d", type);
  return sizes[type];
}

typedef struct range {
  const char *data;
  size_t bytes; /* 0 where the call does not use it */
} range;

static void check_range(const signature *of, const char *role, range buffer) {
  if (buffer.bytes == 0) return;
  if (tess_emulator_memory_of(buffer.data, buffer.bytes) != TESS_EMULATOR_DEVICE) {
    tess_emulator_refuse("%s: the %zu bytes to %s are not in device memory", name_of(of->kind),
                         buffer.bytes, role);
  }
  if ((uintptr_t)buffer.data % size_of(of->type) != 0) {
    tess_emulator_refuse("%s: the buffer to %s is misaligned", name_of(of->kind), role);
  }
}

static range source_of(const call *c, ncclComm_t comm) {
  const signature *of = &c->signature;
  const bool unused = of->kind == RECEIVE || (of->kind == BROADCAST && comm->rank != of->root);
  const size_t parts = of->kind == REDUCE_SCATTER ? (size_t)comm->rank_count : !unused;
  return (range){c->source, parts * of->count * size_of(of->type)};
}

static range target_of(const call *c, ncclComm_t comm) {
  const signature *of = &c->signature;
  const bool unused = of->kind == SEND || (of->kind == REDUCE && comm->rank != of->root);
  const size_t parts = of->kind == ALL_GATHER ? (size_t)comm->rank_count : !unused;
  return (range){c->target, parts * of->count * size_of(of->type)};
}

static bool overlap(range a, range b) {
  return a.bytes > 0 && b.bytes > 0 && a.data < b.data + b.bytes && b.data < a.data + a.bytes;
}

static void check_buffers(const call *c, ncclComm_t comm) {
  const signature *of = &c->signature;
  const range source = source_of(c, comm), target = target_of(c, comm);
  check_range(of, "send", source);
  check_range(of, "receive", target);
  if (!overlap(source, target)) return;
  const size_t own = (size_t)comm->rank * of->count * size_of(of->type);
  if (source.data + (of->kind == REDUCE_SCATTER ? own : 0) !=
      target.data + (of->kind == ALL_GATHER ? own : 0)) {
    tess_emulator_refuse("%s: the buffers overlap, but not as in place", name_of(of->kind));
  }
}

/* The calls of a group run at once, so none may write what another uses. */
static void check_against_group(const call *c, ncclComm_t comm) {
  for (int i = 0; i < open_group.call_count; i++) {
    const call *other = &open_group.calls[i];
    if (overlap(target_of(c, comm), target_of(other, comm)) ||
        overlap(target_of(c, comm), source_of(other, comm)) ||
        overlap(source_of(c, comm), target_of(other, comm))) {
      tess_emulator_refuse("%s and %s of one group race for a buffer", name_of(c->signature.kind),
                           name_of(other->signature.kind));
    }
  }
}

static void check_call(const call *c, ncclComm_t comm, cudaStream_t stream) {
  const char *name = name_of(c->signature.kind);
  if (!comm || comm->ended) tess_emulator_refuse("%s on a communicator that is gone", name);
  if (!comm->connected || comm->unlaunched.calls) {
    tess_emulator_refuse("%s while the communicator says ncclInProgress", name);
  }
  const int other = c->signature.kind <= RECEIVE ? c->peer : c->signature.root;
  if (other < 0 || other >= comm->rank_count) {
    tess_emulator_refuse("%s names rank %d of %d", name, other, comm->rank_count);
  }
  if (c->signature.operation > ncclMin) {
    tess_emulator_refuse("%s with the unknown operation %d", name, c->signature.operation);
  }
  if (open_group.calls && (open_group.comm != comm || open_group.stream != stream)) {
    tess_emulator_refuse("%s: the stand-in takes one communicator and stream to a group", name);
  }
  check_thread(comm);
  check_buffers(c, comm);
  check_against_group(c, comm);
}

static void check_sends_to_self(const group *calls) {
  int balance = 0;
  for (int i = 0; i < calls->call_count; i++) {
    const call *c = &calls->calls[i];
    if (c->signature.kind > RECEIVE || c->peer != calls->comm->rank) continue;
    balance += c->signature.kind == SEND ? 1 : -1;
  }
  if (balance != 0) tess_emulator_refuse("a rank's sends to itself are unmatched in their group");
}

ncclResult_t ncclGroupStart(void) {
  depth++;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
  if (depth == 0) tess_emulator_refuse("ncclGroupEnd without ncclGroupStart");
  if (--depth > 0) return ncclSuccess;
  const group ended = open_group;
  const ncclResult_t failure = group_failure;
  open_group = (group){0};
  group_failure = ncclSuccess;
  if (failure != ncclSuccess || !ended.calls) {
    free(ended.calls);
    return failure;
  }
  check_sends_to_self(&ended);
  ended.comm->unlaunched = ended;
  ended.comm->polls = 0;
  leave_call_in_thread(ended.comm);
  return ended.comm->blocks ? block_on(ended.comm) : ncclInProgress;
}

/* As in NCCL, a collective of nothing is dropped, but a send of nothing is not. */
static ncclResult_t submit(call c, ncclComm_t comm, cudaStream_t stream) {
  check_call(&c, comm, stream);
  ncclGroupStart();
  if (tess_emulator_injects("nccl-call")) fail(comm, ncclInvalidArgument, "an injected refusal");
  connect_for(comm, &c);
  const ncclResult_t failure = comm->failure;
  if (failure != ncclSuccess) {
    group_failure = failure;
  } else if (c.signature.count > 0 || c.signature.kind <= RECEIVE) {
    call *calls = reallocarray(open_group.calls, (size_t)open_group.call_count + 1, sizeof c);
    calls[open_group.call_count] = c;
    open_group = (group){comm, stream, calls, open_group.call_count + 1};
  }
  const ncclResult_t result = ncclGroupEnd();
  return failure != ncclSuccess ? failure : result;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return submit((call){{SEND, datatype, ncclSum, 0, count}, peer, sendbuff, NULL}, comm, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return submit((call){{RECEIVE, datatype, ncclSum, 0, count}, peer, NULL, recvbuff}, comm, stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return submit((call){{BROADCAST, datatype, ncclSum, root, count}, 0, sendbuff, recvbuff}, comm,
                stream);
}

ncclResult_t ncclReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return submit((call){{REDUCE, datatype, op, root, count}, 0, sendbuff, recvbuff}, comm, stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return submit((call){{ALL_REDUCE, datatype, op, 0, count}, 0, sendbuff, recvbuff}, comm, stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return submit((call){{ALL_GATHER, datatype, ncclSum, 0, sendcount}, 0, sendbuff, recvbuff}, comm,
                stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return submit((call){{REDUCE_SCATTER, datatype, op, 0, recvcount}, 0, sendbuff, recvbuff}, comm,
                stream);
}
