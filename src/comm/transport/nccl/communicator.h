/* One NCCL communicator. Nothing here blocks on a peer, so that every wait can keep the deadline.
 *
 * From 2.27 on, NCCL's own non-blocking mode sees to that. Before, that mode keeps a call's state
 * in the calling thread, where the next call on another communicator, ours or the program's,
 * crashes or hangs on it. There the communicator is a blocking one, on a thread of its own. */
#ifndef TESS_COMM_TRANSPORT_NCCL_COMMUNICATOR_H
#define TESS_COMM_TRANSPORT_NCCL_COMMUNICATOR_H

#include <pthread.h>

#include "comm/transport/nccl/calls.h"
#include "comm/transport/nccl_module.h"

typedef struct tess_communicator tess_communicator;

bool tess_communicator_identify(tess_nccl_id *id, tess_problem *problem);

/* Starts to connect, as number `own` of `size`. Its work goes to the communication stream. */
tess_communicator *tess_communicator_open(tess_backend *backend, const tess_nccl_id *id, int size,
                                          int own);

/* While it is ready: lists a call, and starts the listed ones as a group. */
void tess_communicator_add(tess_communicator *self, tess_nccl_call call);
void tess_communicator_start(tess_communicator *self, const char *activity);

/* Whether it is ready for more calls, still busy with the last, or has failed. */
tess_connection tess_communicator_state(tess_communicator *self, tess_problem *problem);

/* The same, but a failure ends the job. */
bool tess_communicator_ready(tess_communicator *self);

/* Starts to end and free it, with ncclCommDestroy or ncclCommAbort. Both block in any mode, so the
 * caller gets a thread to join or to give up on. */
pthread_t tess_communicator_end(tess_communicator *self, ncclResult_t (*end)(ncclComm_t handle));

#endif
