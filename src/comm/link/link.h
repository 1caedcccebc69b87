/* The table that a link fills. A link is how the ranks' hosts reach each other: MPI, or a caller's
 * callbacks. It moves host memory, for comm.h. Shared memory and NCCL are set up over it.
 *
 * An entry that takes a tess_comm is given the one whose link this is. It returns when this rank's
 * part is done, and keeps that comm's timeout. A failure is a fault: see tess_fatal. */
#ifndef TESS_COMM_LINK_LINK_H
#define TESS_COMM_LINK_LINK_H

#include <tessera/sharding.h>

#include "comm/link/message.h"

struct tess_comm;

typedef enum tess_notice {
  TESS_NOTICE_ROLL_CALL,
  TESS_NOTICE_ANSWER,
  TESS_NOTICE_FAULT
} tess_notice;

typedef struct tess_comm_link tess_comm_link;
struct tess_comm_link {
  int rank, rank_count;
  const char *mpi_version; /* NULL unless the link is MPI */
  /* Equal on the ranks that share a machine's memory and cores, and on no others. */
  const char *machine;
  /* Where the ranks are only a part of their job: this one's number among the job's processes on
   * its machine. Otherwise -1. */
  int place_in_job;
  /* Its entries do not wait through tess_comm_wait, so nothing else advances while one runs. A peer
   * could then wait for ever on a move that is queued here, so none may be left queued. */
  bool blocks;

  /* `what` is what the rank waits for, in a timeout's message. */
  void (*exchange)(struct tess_comm *comm, const tess_exchange *messages, const char *what);
  void (*barrier)(struct tess_comm *comm);
  void (*all_gather)(struct tess_comm *comm, const void *mine, void *all, int bytes);
  void (*broadcast)(struct tess_comm *comm, void *data, int64_t bytes, int root);
  void (*all_reduce)(struct tess_comm *comm, int64_t *values, int64_t count,
                     tess_reduction reduction);

  /* `check_duplicate` is local, and says why this rank can have no second link for another thread.
   * `duplicate` is collective, for ranks that have just agreed that all can. */
  tess_status (*check_duplicate)(const tess_comm_link *self);
  tess_comm_link *(*duplicate)(const tess_comm_link *self);
  void (*close)(tess_comm_link *self);

  /* The rest may be NULL. */

  /* For the roll call and for faults: small messages that no peer expects, whose failures are
   * passed over. `take` returns the sender of one that has come, or -1. */
  void (*post)(tess_comm_link *self, int peer, tess_notice kind, const char *data, int bytes);
  int (*take)(tess_comm_link *self, tess_notice kind, char *data, int bytes);

  /* Ends every rank. Without it this rank just exits, and the others' links then fail. */
  void (*abort)(int exit_status);

  /* For the library behind the link. tess_finalize first asks whether the program has shut it down,
   * and at last shuts it down itself, if Tessera started it and no link is left. */
  tess_status (*check_library)(void);
  void (*end_library)(void);
};

#endif
