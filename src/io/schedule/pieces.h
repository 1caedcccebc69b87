/* The pieces that move a run of chunks between the ranks that hold it and its channel's staging.
 * Each rank lists its own, and two ranks list those between them in the same order. */
#ifndef TESS_IO_SCHEDULE_PIECES_H
#define TESS_IO_SCHEDULE_PIECES_H

#include "io/schedule/holders.h"
#include "shard/plan.h"

/* Some neighbouring chunks, which lie end to end in one round's staging buffer on one rank. */
typedef struct tess_staged_run {
  int64_t entry;
  tess_run run;
  int64_t round;
  int32_t offset; /* in bytes */
  int32_t rank;
} tess_staged_run;

/* One rank's view of one entry. */
typedef struct tess_local_shards {
  const tess_holders *holders;
  int rank;
  bool restores;
  int64_t tile_count;
  int64_t tile; /* if it has just one, like `box` */
  tess_box box;
  int64_t start, stop; /* a row-major range of the entry that has all of its tiles */
} tess_local_shards;

tess_local_shards tess_local_shards_of(const tess_holders *holders, int rank, bool restores);

/* Whether the rank has any piece of the run. */
bool tess_pieces_exist(const tess_local_shards *shards, const tess_staged_run *staged);

/* Appends them to the stage's lists, which grow with TESS_PUSH. The staging is block 0, under the
 * row-major strides of the whole entry. */
void tess_pieces_list(const tess_local_shards *shards, const tess_staged_run *staged,
                      tess_stage *stage);

#endif
