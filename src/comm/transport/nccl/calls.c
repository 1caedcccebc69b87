/* NCCL's calls as values. */
#include "comm/transport/nccl/calls.h"

static ncclResult_t issue(const tess_nccl_call *c, ncclComm_t handle, cudaStream_t stream) {
  switch (c->function) {
    case TESS_NCCL_SEND: return ncclSend(c->source, c->count, c->type, c->peer, handle, stream);
    case TESS_NCCL_RECEIVE: return ncclRecv(c->target, c->count, c->type, c->peer, handle, stream);
    case TESS_NCCL_BROADCAST:
      return ncclBroadcast(c->source, c->target, c->count, c->type, c->peer, handle, stream);
    case TESS_NCCL_REDUCE:
      return ncclReduce(c->source, c->target, c->count, c->type, c->operation, c->peer, handle,
                        stream);
    case TESS_NCCL_ALL_REDUCE:
      return ncclAllReduce(c->source, c->target, c->count, c->type, c->operation, handle, stream);
    case TESS_NCCL_ALL_GATHER:
      return ncclAllGather(c->source, c->target, c->count, c->type, handle, stream);
    default:
      return ncclReduceScatter(c->source, c->target, c->count, c->type, c->operation, handle,
                               stream);
  }
}

static ncclResult_t first_failure(ncclResult_t earlier, ncclResult_t later) {
  return earlier == ncclSuccess || earlier == ncclInProgress ? later : earlier;
}

/* The group is ended even after a failure, since NCCL cannot be aborted inside one. */
ncclResult_t tess_nccl_issue(const tess_nccl_call *calls, int64_t count, ncclComm_t handle,
                             cudaStream_t stream) {
  ncclResult_t result = ncclGroupStart();
  for (int64_t i = 0; i < count; i++) {
    result = first_failure(result, issue(&calls[i], handle, stream));
  }
  return first_failure(result, ncclGroupEnd());
}

static size_t item_size(ncclDataType_t type) {
  if (type == ncclInt8 || type == ncclUint8) return 1;
  if (type == ncclFloat16 || type == ncclBfloat16) return 2;
  return type == ncclInt32 || type == ncclUint32 || type == ncclFloat32 ? 4 : 8;
}

bool tess_nccl_history_add(tess_nccl_history *history, const tess_nccl_call *call) {
  if (call->function == TESS_NCCL_SEND || call->function == TESS_NCCL_RECEIVE) {
    const uint8_t before = history->peers[call->peer];
    history->peers[call->peer] |= 1U << call->function;
    return history->peers[call->peer] != before;
  }
  const uint64_t before = history->sizes[call->function];
  const int power = 63 - __builtin_clzll(call->count * item_size(call->type));
  history->sizes[call->function] |= UINT64_C(1) << power;
  return history->sizes[call->function] != before;
}
