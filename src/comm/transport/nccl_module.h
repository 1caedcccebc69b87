/* What passes between the library and the NCCL transport in the CUDA module, which has no MPI. */
#ifndef TESS_COMM_TRANSPORT_NCCL_MODULE_H
#define TESS_COMM_TRANSPORT_NCCL_MODULE_H

#include "comm/transport/transport.h"
#include "device/module.h"

/* The context's ranks. Only a group's members take part in its calls, which keep the deadline. */
typedef struct tess_peers {
  struct tess_comm *comm;
  int rank, rank_count;
  double timeout;
  void (*wait)(struct tess_comm *comm, bool (*done)(void *argument), void *argument,
               const char *what);
  /* Whether every member passed true. */
  bool (*all)(struct tess_comm *comm, const tess_collective_group *group, bool mine);
  /* From the first member to the others. */
  void (*spread)(struct tess_comm *comm, const tess_collective_group *group, void *data, int bytes);
} tess_peers;

tess_peers tess_peers_of(struct tess_comm *comm);

typedef struct tess_nccl_id {
  char bytes[128];
} tess_nccl_id;

typedef struct tess_nccl_settings {
  tess_peers peers;
  tess_backend *backend;
  tess_nccl_id id;
  int most_groups; /* communicators that a rank keeps beside the one of all ranks */
} tess_nccl_settings;

/* From best to worst. */
typedef enum tess_connection { TESS_CONNECTED, TESS_CONNECTING, TESS_UNCONNECTED } tess_connection;

typedef struct tess_nccl_module {
  /* One rank makes the id, and all open the transport with it. They then poll `connection`. A
   * transport that did not connect on every rank is aborted before it is closed. */
  bool (*identify)(tess_nccl_id *id, tess_problem *problem);
  tess_transport *(*open)(const tess_nccl_settings *settings);
  tess_connection (*connection)(tess_transport *transport, tess_problem *problem);
} tess_nccl_module;

#endif
