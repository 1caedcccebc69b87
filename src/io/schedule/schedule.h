/* The way of each chunk between an array and its channel. A chunk that the channel's host can reach
 * whole is used in place. The others go by the executor, in rounds, through bounded buffers. */
#ifndef TESS_IO_SCHEDULE_SCHEDULE_H
#define TESS_IO_SCHEDULE_SCHEDULE_H

#include "io/schedule/assign.h"
#include "io/schedule/window.h"
#include "io/storage/request.h"

enum { TESS_MOVES_AT_A_TIME = 32, TESS_STAGING_BYTES = 32 << 20 };

/* One entry's values in memory. With neither an array nor a value, they are in another file. */
typedef struct tess_entry_source {
  const tess_entry *entry;
  tess_array *array; /* held; nothing is pending in it, and it shares no buffer if it is a target */
  tess_shape shape;  /* the array's; if it is opaque, that on the rank `holder` */
  int holder;
  char *value; /* owned; the same on every rank */
} tess_entry_source;

/* One move of some chunks of a source. Its lists end where the next round's begin. */
typedef struct tess_schedule_round {
  int64_t source;
  int64_t first_chunk;   /* among the schedule's `staged_chunks` */
  int64_t first_request; /* among its `staged` */
  int64_t bytes_before;  /* of this rank's buffers and windows in all earlier rounds */
  tess_buffer *buffer;
  tess_window window;
  tess_move *move;
} tess_schedule_round;

typedef struct tess_schedule_options {
  tess_channels channels;
  bool restores;
  bool stages_all; /* no array's tile is used in place */
  int64_t staging_bytes;
} tess_schedule_options;

/* The chunks of each round are the same on every rank, and the requests are this rank's own. */
typedef struct tess_schedule {
  tess_context *ctx;
  tess_schedule_options options;
  tess_entry_source *sources;
  int64_t source_count;
  int64_t released; /* sources that have let go of their arrays */
  int64_t *channel_lines;

  tess_requests own; /* those in place */
  tess_requests staged;

  struct tess_staged_chunk *staged_chunks;
  int64_t staged_chunk_count;
  tess_schedule_round *rounds; /* and one more, which only marks the ends */
  int64_t round_count;
} tess_schedule;

/* Local. It takes over the list of sources, and all that they hold. */
tess_schedule *tess_schedule_create(tess_context *ctx, tess_entry_source *sources, int64_t count,
                                    const tess_schedule_options *options);
void tess_schedule_free(tess_schedule *schedule);
TESS_DEFINE_AUTO(tess_schedule, tess_schedule_free)

/* Lets go of the arrays of the sources before `stop`. */
void tess_schedule_release(tess_schedule *schedule, int64_t stop);

/* The end of the rounds from `first` on that fit this rank's staging together. One always does. */
int64_t tess_schedule_reach(const tess_schedule *schedule, int64_t first);

/* How many own requests to have done after so many rounds, so that a rank that has many and one
 * that has none work at the same time. */
int64_t tess_schedule_pace(const tess_schedule *schedule, int64_t rounds);

/* A round is opened (local), which gives its requests their memory; begun (collective, in order),
 * which starts its move; awaited (local), after which the host sees the result; and closed (local).
 */
void tess_schedule_round_open(tess_schedule *schedule, int64_t index);
void tess_schedule_round_begin(tess_schedule *schedule, int64_t index);
void tess_schedule_round_await(tess_schedule *schedule, int64_t index);
void tess_schedule_round_close(tess_schedule *schedule, int64_t index);

#endif
