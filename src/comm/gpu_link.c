/* The exchanges among a group's members by which NCCL connects them. */
#include "comm/gpu_link.h"

#include "comm/comm.h"

/* No other traffic on the context's communicator has this tag. */
enum { CONNECTION_TAG = 0x7e55 };

static const char WAITING_FOR[] = "the other ranks of a group, to connect them with NCCL";

static void send_to(tess_comm *comm, int peer, const void *data, int bytes) {
  MPI_Request request = MPI_REQUEST_NULL;
  TESS_MPI(MPI_Isend(data, bytes, MPI_BYTE, peer, CONNECTION_TAG, comm->world, &request));
  tess_comm_wait_request(comm, &request, WAITING_FOR);
}

static void receive_from(tess_comm *comm, int peer, void *data, int bytes) {
  MPI_Request request = MPI_REQUEST_NULL;
  TESS_MPI(MPI_Irecv(data, bytes, MPI_BYTE, peer, CONNECTION_TAG, comm->world, &request));
  tess_comm_wait_request(comm, &request, WAITING_FOR);
}

static void spread(tess_comm *comm, const tess_group *group, void *data, int bytes) {
  if (group->own != 0) receive_from(comm, group->ranks[0], data, bytes);
  for (int member = 1; group->own == 0 && member < group->size; member++) {
    send_to(comm, group->ranks[member], data, bytes);
  }
}

static bool all(tess_comm *comm, const tess_group *group, bool mine) {
  if (group->own != 0) send_to(comm, group->ranks[0], &mine, sizeof mine);
  for (int member = 1; group->own == 0 && member < group->size; member++) {
    bool theirs = false;
    receive_from(comm, group->ranks[member], &theirs, sizeof theirs);
    mine = mine && theirs;
  }
  spread(comm, group, &mine, sizeof mine);
  return mine;
}

tess_peers tess_peers_of(tess_comm *comm) {
  return (tess_peers){comm, comm->rank, comm->rank_count, comm->timeout, tess_comm_wait,
                      all,  spread};
}
