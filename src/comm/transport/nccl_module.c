/* The exchanges among a group's members by which NCCL connects them. */
#include "comm/transport/nccl_module.h"

#include "comm/comm.h"

static const char WAITING_FOR[] = "the other ranks of a group, to connect them with NCCL";

static void spread(tess_comm *comm, const tess_collective_group *group, void *data, int bytes) {
  if (group->own != 0) tess_comm_receive(comm, group->ranks[0], data, bytes, WAITING_FOR);
  for (int member = 1; group->own == 0 && member < group->size; member++) {
    tess_comm_send(comm, group->ranks[member], data, bytes, WAITING_FOR);
  }
}

static bool all(tess_comm *comm, const tess_collective_group *group, bool mine) {
  if (group->own != 0) tess_comm_send(comm, group->ranks[0], &mine, sizeof mine, WAITING_FOR);
  for (int member = 1; group->own == 0 && member < group->size; member++) {
    bool theirs = false;
    tess_comm_receive(comm, group->ranks[member], &theirs, sizeof theirs, WAITING_FOR);
    mine = mine && theirs;
  }
  spread(comm, group, &mine, sizeof mine);
  return mine;
}

tess_peers tess_peers_of(tess_comm *comm) {
  return (tess_peers){comm, comm->rank, comm->rank_count, comm->timeout, tess_comm_wait,
                      all,  spread};
}
