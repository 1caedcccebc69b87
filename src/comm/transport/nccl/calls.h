/* NCCL's calls as values, so that a group of them can be looked over, and made on any thread. */
#ifndef TESS_COMM_TRANSPORT_NCCL_CALLS_H
#define TESS_COMM_TRANSPORT_NCCL_CALLS_H

#include <nccl.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum tess_nccl_function {
  TESS_NCCL_SEND,
  TESS_NCCL_RECEIVE,
  TESS_NCCL_BROADCAST,
  TESS_NCCL_REDUCE,
  TESS_NCCL_ALL_REDUCE,
  TESS_NCCL_ALL_GATHER,
  TESS_NCCL_REDUCE_SCATTER,
  TESS_NCCL_FUNCTION_COUNT
} tess_nccl_function;

typedef struct tess_nccl_call {
  tess_nccl_function function;
  const void *source;
  void *target;
  size_t count; /* not 0 */
  int peer;     /* or the root */
  ncclDataType_t type;
  ncclRedOp_t operation;
} tess_nccl_call;

/* Makes the calls as one group, and gives the first failure or else what ncclGroupEnd did. */
ncclResult_t tess_nccl_issue(const tess_nccl_call *calls, int64_t count, ncclComm_t handle,
                             cudaStream_t stream);

/* What a communicator has been asked so far. NCCL connects, and so allocates, when it first sends
 * to a peer or receives from one, and when a collective's size first picks an algorithm. */
typedef struct tess_nccl_history {
  uint8_t *peers;                           /* for each, a bit for each direction */
  uint64_t sizes[TESS_NCCL_FUNCTION_COUNT]; /* a bit for each power of two */
} tess_nccl_history;

/* Adds the call, and says whether it is the first of its kind. */
bool tess_nccl_history_add(tess_nccl_history *history, const tess_nccl_call *call);

#endif
