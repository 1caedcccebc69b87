/* The way of each tile between an array and its channel. A tile that the channel's host can reach
 * whole is used in place. The others go by the executor, in rounds, through bounded buffers. */
#ifndef TESS_IO_TRANSFER_H
#define TESS_IO_TRANSFER_H

#include "io/deal.h"
#include "io/portion.h"
#include "io/window.h"

enum { TESS_MOVES_AT_A_TIME = 32, TESS_STAGING_BYTES = 32 << 20 };

/* One entry's values in memory. With neither an array nor a value, they are in another file. */
typedef struct tess_parcel {
  const tess_entry *entry;
  tess_array *array; /* held; nothing is pending in it, and it shares no buffer if it is a target */
  tess_shape shape;  /* the array's; if it is opaque, that on the rank `holder` */
  int holder;
  char *value; /* owned; the same on every rank */
} tess_parcel;

/* One move of some tiles of a parcel. Its lists end where the next round's begin. */
typedef struct tess_round {
  int64_t parcel;
  int64_t first_tile;    /* among the transfer's `staged_tiles` */
  int64_t first_portion; /* among its `staged` */
  int64_t bytes_before;  /* of this rank's buffers and windows in all earlier rounds */
  tess_buffer *buffer;
  tess_window window;
  tess_move *move;
} tess_round;

typedef struct tess_transfer_options {
  tess_channels channels;
  bool restores;
  bool stages_all; /* no array's tile is used in place */
  int64_t staging_bytes;
} tess_transfer_options;

/* The tiles of each round are the same on every rank, and the portions are this rank's own. */
typedef struct tess_transfer {
  tess_context *ctx;
  tess_transfer_options options;
  tess_parcel *parcels;
  int64_t parcel_count;
  int64_t released; /* parcels that have let go of their arrays */
  int64_t *channel_lines;

  tess_portions own; /* those in place */
  tess_portions staged;

  struct tess_staged_tile *staged_tiles;
  int64_t staged_tile_count;
  tess_round *rounds; /* and one more, which only marks the ends */
  int64_t round_count;
} tess_transfer;

/* Local. It takes over the list of parcels, and all that they hold. */
tess_transfer *tess_transfer_create(tess_context *ctx, tess_parcel *parcels, int64_t count,
                                    const tess_transfer_options *options);
void tess_transfer_free(tess_transfer *transfer);
TESS_DEFINE_AUTO(tess_transfer, tess_transfer_free)

/* Lets go of the arrays of the parcels before `stop`. */
void tess_transfer_release(tess_transfer *transfer, int64_t stop);

/* The end of the rounds from `first` on that fit this rank's staging together. One always does. */
int64_t tess_transfer_reach(const tess_transfer *transfer, int64_t first);

/* How many own portions to have done after so many rounds, so that a rank that has many and one
 * that has none work at the same time. */
int64_t tess_transfer_pace(const tess_transfer *transfer, int64_t rounds);

/* A round is opened (local), which gives its portions their memory; begun (collective, in order),
 * which starts its move; awaited (local), after which the host sees the result; and closed (local).
 */
void tess_round_open(tess_transfer *transfer, int64_t index);
void tess_round_begin(tess_transfer *transfer, int64_t index);
void tess_round_await(tess_transfer *transfer, int64_t index);
void tess_round_close(tess_transfer *transfer, int64_t index);

#endif
