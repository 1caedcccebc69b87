/* A rank's NCCL communicators: the one of all ranks, and one for each group that has run a
 * collective. */
#ifndef TESS_COMM_TRANSPORT_NCCL_GROUPS_H
#define TESS_COMM_TRANSPORT_NCCL_GROUPS_H

#include "comm/transport/nccl/communicator.h"

typedef struct tess_nccl_group {
  int size;
  int *ranks;                      /* in NCCL's order */
  tess_communicator *communicator; /* NULL if the members had no room for it */
  pthread_t ending;                /* once it has been told to end */
  struct tess_nccl_group *next;
} tess_nccl_group;

typedef struct tess_nccl_groups {
  tess_peers peers;
  tess_backend *backend;
  tess_nccl_group *world; /* the head of the list, which is in the order of first use */
  int room;
} tess_nccl_groups;

/* Starts to connect `world`. */
void tess_nccl_groups_open(tess_nccl_groups *all, const tess_nccl_settings *settings);

/* Collective over the group on its first use. NULL, on all members, if one has no room for it. */
tess_communicator *tess_communicator_of(tess_nccl_groups *all, const tess_collective_group *group);

/* Ends the job if any communicator has failed. */
void tess_nccl_groups_check(const tess_nccl_groups *all);

/* Each leaves none. Closing is collective. Aborting gives up on NCCL after a few seconds. */
void tess_nccl_groups_close(tess_nccl_groups *all);
void tess_nccl_groups_abort(tess_nccl_groups *all);

#endif
