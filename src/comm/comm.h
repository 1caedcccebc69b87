/* The ranks of a context: small exchanges of host memory, agreement, and waiting with a deadline.
 * Every call that takes part with other ranks is collective, and goes through the link. */
#ifndef TESS_COMM_COMM_H
#define TESS_COMM_COMM_H

#include <sys/types.h>

#include "comm/fault.h"
#include "comm/link/link.h"
#include "comm/pace.h"
#include "comm/transport/transport.h"

typedef struct tess_comm {
  tess_comm_link *link;
  int rank, rank_count;
  /* The ranks that take part in barriers, broadcasts, reductions and so in agreement, in rising
   * order; or NULL for all. Ranks keep their numbers. Gathers are for all ranks only. */
  const struct tess_mesh *members;
  tess_topology *topology;
  int local_count;                 /* the ranks of this node */
  int machine_rank, machine_count; /* see nodes.h */
  int cores;                       /* this rank's share of those that it may run on, at least 1 */
  double timeout;                  /* seconds; 0 for none */
  bool checks;       /* TESSERA_CHECK: the ranks compare each step before they take it */
  tess_fault *fault; /* NULL unless faults are returned as statuses; the context owns it */
  tess_status (*interrupt)(void *argument); /* the host's, or NULL */
  void *interrupt_argument;
  double next_interrupt; /* when it is next polled */
  const char *operation; /* the public call that is running, or that last ran */
  tess_pace pace;
  pid_t process; /* the rank's own, and not a forked child's */

  tess_transport *network;                  /* sends the tiles that are not read in place */
  struct tess_shared_memory *shared_memory; /* or NULL */

  /* Called in every wait, so that moves in flight keep going. */
  void (*progress)(void *owner);
  void *progress_owner;

  struct tess_comm *background; /* NULL until tess_comm_background */
} tess_comm;

/* Local. It takes the link, and has no nodes or transports yet. */
tess_comm *tess_comm_open(tess_comm_link *link);
/* Whoever gave it transports closes them first. */
void tess_comm_close(tess_comm *comm);

/* Gives a second comm of the same ranks, which one other thread at a time may use while this one is
 * in use. It has no nodes or transports. Every call gives the same one, and `comm` owns it. If the
 * link has none to give, all ranks get an error that says what to ask for. */
tess_status tess_comm_background(tess_comm *comm, tess_comm **background);

/* Polls until `done`. Past the timeout it ends the job, saying that it waited for `what`, and
 * which ranks have not arrived. */
void tess_comm_wait(tess_comm *comm, bool (*done)(void *argument), void *argument,
                    const char *what);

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

/* Only the messages' ranks take part. It returns when this rank's messages are done. */
void tess_comm_exchange(tess_comm *comm, const tess_exchange *messages, const char *what);
/* An exchange of one message, or of none if `bytes` is 0. */
void tess_comm_send(tess_comm *comm, int peer, const void *data, int64_t bytes, const char *what);
void tess_comm_receive(tess_comm *comm, int peer, void *data, int64_t bytes, const char *what);

void tess_comm_barrier(tess_comm *comm);
void tess_comm_broadcast(tess_comm *comm, void *data, int64_t bytes, int root);
/* `all` takes `bytes` from each rank, in rank order. */
void tess_comm_all_gather(tess_comm *comm, const void *mine, void *all, int bytes);
/* In place. Sums wrap around. */
void tess_comm_all_reduce(tess_comm *comm, int64_t *values, int64_t count,
                          tess_reduction reduction);

/* Rank r's part is the bytes of `data` from offsets[r] up to offsets[r + 1]. */
typedef struct tess_gathered {
  char *data;
  int64_t *offsets;
} tess_gathered;

/* Each rank gives any number of bytes. All get the offsets. In the first only `root` gets the data,
 * which passes through no other rank. */
tess_gathered tess_comm_gather_varying(tess_comm *comm, const void *mine, int64_t bytes, int root);
tess_gathered tess_comm_all_gather_varying(tess_comm *comm, const void *mine, int64_t bytes);
void tess_gathered_clear(tess_gathered *gathered);

/* Aborts the transports and ends the job. This one exits within seconds even if MPI or NCCL
 * waits for a node that is dead. */
__attribute__((noreturn)) void tess_comm_abort(tess_comm *comm, int exit_status);

#endif
