/* The ranks of a context: small exchanges of host memory, agreement, and waiting with a deadline.
 * Every call that takes part with other ranks is collective, and waits through tess_comm_wait. */
#ifndef TESS_COMM_COMM_H
#define TESS_COMM_COMM_H

#include <mpi.h>
#include <sys/types.h>

#include "comm/pace.h"
#include "comm/transport/transport.h"

/* Of the messages on a context's communicator. */
enum { TESS_TAG_MESSAGE, TESS_TAG_ROLL_CALL, TESS_TAG_ANSWER };

typedef struct tess_comm {
  MPI_Comm world; /* Tessera's own duplicate */
  int rank, rank_count;
  tess_topology *topology;
  int local_rank, local_count; /* on this node */
  int cores;                   /* this rank's share of those that it may run on, at least 1 */
  double timeout;              /* seconds; 0 for none */
  bool checks;                 /* TESSERA_CHECK: the ranks compare each step before they take it */
  const char *operation;       /* the public call that is running, or that last ran */
  tess_pace pace;
  pid_t process; /* the rank's own, and not a forked child's */

  tess_transport *network;                  /* sends the tiles that are not read in place */
  struct tess_shared_memory *shared_memory; /* or NULL */

  /* Called in every wait, so that moves in flight keep going. */
  void (*progress)(void *owner);
  void *progress_owner;
} tess_comm;

/* Collective over `parent`. Whoever gives it transports closes them first. */
tess_comm *tess_comm_open(MPI_Comm parent);
void tess_comm_close(tess_comm *comm);

/* Polls until `done`. Past the timeout it ends the job, saying that it waited for `what`, and
 * which ranks have not arrived. */
void tess_comm_wait(tess_comm *comm, bool (*done)(void *argument), void *argument,
                    const char *what);

/* Ends the job if an MPI call failed. */
void tess_mpi_check(int code, const char *call);
#define TESS_MPI(call) tess_mpi_check((call), #call)

MPI_Op tess_mpi_operation(tess_reduction reduction);

/* TESS_OK if all ranks pass it. Otherwise every rank gets the first failing rank's status and
 * message, which names that rank unless all ranks failed. */
tess_status tess_comm_agree(tess_comm *comm, tess_status mine);

/* Whether every rank gave the same word. */
bool tess_comm_alike(tess_comm *comm, uint64_t word);

/* TESS_OK if all ranks give the same words. Otherwise each gets a message that shows the first
 * rank's, and the first that differ. */
tess_status tess_comm_compare(tess_comm *comm, const char *call);

/* With `checks`, the same for a step within a call, where a difference ends the job. */
void tess_comm_check_step(tess_comm *comm, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Between two ranks alone, and in order. */
void tess_comm_send(tess_comm *comm, int peer, const void *data, int bytes, const char *what);
void tess_comm_receive(tess_comm *comm, int peer, void *data, int bytes, const char *what);

void tess_comm_barrier(tess_comm *comm);
void tess_comm_broadcast(tess_comm *comm, void *data, int64_t bytes, int root);
/* `all` takes `bytes` from each rank, in rank order. */
void tess_comm_all_gather(tess_comm *comm, const void *mine, void *all, int bytes);
/* In place. Sums wrap around. */
void tess_comm_all_reduce(tess_comm *comm, int64_t *values, int64_t count,
                          tess_reduction reduction);

/* Aborts the transports and ends every rank. This one exits within seconds even if MPI or NCCL
 * waits for a node that is dead. */
__attribute__((noreturn)) void tess_comm_abort(tess_comm *comm, int exit_status);

#endif
