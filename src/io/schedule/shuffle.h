/* One run of a schedule. It gives the schedule's requests their memory, and moves each round
 * between the entries' sources and a staging buffer: the shuffle of two-phase I/O. */
#ifndef TESS_IO_SCHEDULE_SHUFFLE_H
#define TESS_IO_SCHEDULE_SHUFFLE_H

#include "io/schedule/schedule.h"
#include "io/schedule/source.h"
#include "io/storage/request.h"

enum { TESS_MOVES_AT_A_TIME = 32 };

typedef struct tess_shuffle {
  tess_context *ctx;
  tess_schedule *schedule;    /* held */
  tess_entry_source *sources; /* one for each of its entries */
  int64_t released;           /* how many of them have been cleared */
  tess_requests own, staged;  /* as in the schedule */
  struct tess_shuffle_round *rounds;
} tess_shuffle;

typedef struct tess_shuffle_options {
  tess_schedule_options schedule;
  bool stages_all;      /* neither arrays nor blocks are used in place */
  tess_schedule **kept; /* NULL, or where the last such schedule is held, or is to be */
} tess_shuffle_options;

/* Collective. It takes over the list of sources, and all that they hold. */
tess_shuffle *tess_shuffle_create(tess_context *ctx, tess_entry_source *sources, int64_t count,
                                  const tess_shuffle_options *options);
void tess_shuffle_free(tess_shuffle *shuffle);
TESS_DEFINE_AUTO(tess_shuffle, tess_shuffle_free)

/* Local. Lets go of the sources that neither a round from `round` on needs, nor an own request from
 * `own` on. */
void tess_shuffle_release(tess_shuffle *shuffle, int64_t round, int64_t own);

/* How many staged requests the rounds before this one have. */
static inline int64_t tess_shuffle_requests_before(const tess_shuffle *shuffle, int64_t round) {
  return shuffle->schedule->rounds[round].first_request;
}

/* A round's four steps. `open` allocates its staging buffer. `begin` starts its move, and is the
 * one that is collective, in the rounds' order. After `await` the host sees the result. `close`
 * gives the buffer back. */
void tess_shuffle_open(tess_shuffle *shuffle, int64_t round);
void tess_shuffle_begin(tess_shuffle *shuffle, int64_t round);
void tess_shuffle_await(tess_shuffle *shuffle, int64_t round);
void tess_shuffle_close(tess_shuffle *shuffle, int64_t round);

/* Collective, once every request is hashed. Gives the first rank the checksum of each of the
 * manifest's chunks, which it frees, and the others NULL. */
uint64_t *tess_shuffle_gather_checksums(const tess_shuffle *shuffle, tess_comm *comm,
                                        const tess_manifest *manifest);

#endif
