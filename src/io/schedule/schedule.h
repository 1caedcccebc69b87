/* One rank's share of a save or a restore: which chunks it writes or reads, and which pieces it
 * trades for its own channel and for the others.
 *
 * A chunk that the channel's host can reach whole is used in place. The others are staged: they
 * pass through bounded buffers, in rounds, and each round is one move, whichever entries it has.
 *
 * A rank computes its schedule alone. The schedule has no addresses and never changes, so a state
 * keeps it for as long as its distributions and the options stay the same. */
#ifndef TESS_IO_SCHEDULE_SCHEDULE_H
#define TESS_IO_SCHEDULE_SCHEDULE_H

#include "comm/comm.h"
#include "io/schedule/assign.h"
#include "io/schedule/pieces.h"

enum { TESS_STAGING_BYTES = 32 << 20 };

typedef struct tess_schedule_options {
  tess_channels channels;
  int64_t staging_bytes;
} tess_schedule_options;

/* What becomes one request: a few chunks, and their place in memory. */
typedef struct tess_placed_run {
  int64_t entry;
  tess_run run;
  int64_t block;  /* among this rank's blocks of the entry; unused if the run is staged */
  int64_t offset; /* in bytes, from the start of that block or of the round's buffer */
} tess_placed_run;

typedef TESS_VECTOR(tess_placed_run) tess_placed_runs;

/* Its lists end where the next round's begin. */
typedef struct tess_schedule_round {
  int64_t first_run;     /* among the schedule's `runs` */
  int64_t first_request; /* among its `staged` */
  int64_t bytes_before;  /* of this rank's buffers in all earlier rounds */
  int64_t least_entry;   /* that this rank needs in this round or a later one */

  /* The same on every rank. */
  int64_t direct_entry; /* the round's only one, if that moves directly; or else -1 */
  int64_t busiest;      /* as the round's plan has it */

  tess_plan *plan; /* or NULL, if the plans before it took all the room */
} tess_schedule_round;

typedef struct tess_schedule {
  tess_handle handle;
  int rank;
  tess_schedule_options options;
  tess_distribution *entries; /* whose shardings and maps it holds */
  int64_t entry_count;
  int64_t *channel_lines;

  tess_placed_runs own, staged;      /* this rank's channel has these: in place, and in rounds */
  TESS_VECTOR(tess_staged_run) runs; /* of any channel, that this rank has pieces of */
  tess_schedule_round *rounds;       /* and one more, which only marks the ends */
  int64_t round_count;               /* the same on every rank */
} tess_schedule;
TESS_DEFINE_AUTO(tess_schedule, tess_drop)

/* Collective, though the ranks only compare a number for each round. Gives `kept`, which may be
 * NULL, if it fits on every rank, and otherwise a new one. The caller holds one reference. */
tess_schedule *tess_schedule_for(tess_comm *comm, tess_schedule *kept,
                                 const tess_distribution *entries, int64_t count,
                                 const tess_schedule_options *options);

/* Collective. The last step in making a schedule: sets its rounds' `busiest` and `plan`. */
void tess_schedule_plan_rounds(tess_schedule *schedule, tess_comm *comm);

/* Local. The plan of a round's move, of which the caller holds one reference. For a direct entry it
 * is a plain one. Otherwise it is joined, and its blocks go entry by entry through the round's
 * `runs`: on one side this rank's blocks of each entry, and on the other the buffer, once for each.
 */
const tess_plan *tess_schedule_plan(const tess_schedule *schedule, int64_t round);

/* The end of the rounds from `first` on that fit this rank's staging together. One always does. */
int64_t tess_schedule_reach(const tess_schedule *schedule, int64_t first);

#endif
