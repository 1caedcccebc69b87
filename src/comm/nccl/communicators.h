/* A rank's NCCL communicators: the one of all ranks, and one for each group that has run a
 * collective. None of them blocks, so that every wait can keep the deadline. */
#ifndef TESS_COMM_NCCL_COMMUNICATORS_H
#define TESS_COMM_NCCL_COMMUNICATORS_H

#include <nccl.h>

#include "comm/gpu_link.h"

typedef struct tess_communicator {
  ncclComm_t handle; /* NULL if the members had no room for it */
  int size;
  int *ranks;           /* in NCCL's order */
  const char *activity; /* the last thing asked of it, for messages */
  ncclResult_t refusal; /* what a call on it failed with at once */
  struct tess_communicator *next;
} tess_communicator;

typedef struct tess_communicators {
  tess_peers peers;
  tess_communicator *world; /* the head of the list, which is in the order of first use */
  int room;
} tess_communicators;

bool tess_communicators_identify(tess_nccl_id *id, tess_problem *problem);

/* Starts to connect `world`. */
void tess_communicators_open(tess_communicators *all, const tess_nccl_settings *settings);

/* Collective over the group on its first use. NULL, on all members, if one has no room for it. */
tess_communicator *tess_communicator_of(tess_communicators *all, const tess_group *group);

/* Keeps the first failure among the results of calls on it. */
void tess_communicator_note(tess_communicator *communicator, ncclResult_t result);

/* Whether it is ready for another call, still busy with the last, or has failed. */
tess_connection tess_communicator_state(tess_communicator *communicator, tess_problem *problem);

/* The same, but a failure ends the job. */
bool tess_communicator_ready(tess_communicator *communicator);

/* Each leaves none. Closing is collective. Aborting gives up on NCCL after a few seconds. */
void tess_communicators_close(tess_communicators *all);
void tess_communicators_abort(tess_communicators *all);

#endif
