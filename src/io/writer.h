/* One channel's hashing and writing: queues of portions, which the caller works through itself or
 * leaves to a thread. The thread calls neither MPI nor HDF5, and touches no handle. After a failure
 * the rest of the work is passed over, and counts as done. */
#ifndef TESS_IO_WRITER_H
#define TESS_IO_WRITER_H

#include "io/draft.h"
#include "io/format.h"
#include "io/transfer.h"

/* The thread takes staged portions first, since their buffers are wanted back. */
typedef enum tess_lane { TESS_LANE_STAGED, TESS_LANE_OWN, TESS_LANE_COUNT } tess_lane;

/* All of it outlives the writer. */
typedef struct tess_writer_setup {
  const tess_file_format *format;
  uint64_t *checks; /* takes the word of each tile written; may be NULL */
  tess_draft *draft;
  const tess_outline *outline; /* without a head, except on the first rank */
  const tess_transfer *transfer;
  tess_file *source;  /* of portions without data; never with a thread */
  bool hashes_staged; /* and leaves writing them to the caller */
} tess_writer_setup;

typedef struct tess_writer tess_writer;
tess_writer *tess_writer_create(const tess_writer_setup *setup);
void tess_writer_free(tess_writer *writer);

/* Stopping waits for the portion in hand, and no more. */
tess_status tess_writer_start_thread(tess_writer *writer);
void tess_writer_stop_thread(tess_writer *writer);

/* Own portions are ready from the start, and staged ones once they are offered. */
void tess_writer_offer(tess_writer *writer, int64_t staged_count);

/* After all portions: the head is to be written, and the file made durable and closed. */
void tess_writer_offer_flush(tess_writer *writer);

/* Without a thread. Works until `count` of a lane are done, or all that has been offered. */
void tess_writer_work(tess_writer *writer, tess_lane lane, int64_t count);
void tess_writer_drain(tess_writer *writer);

typedef struct tess_writer_progress {
  int64_t done[TESS_LANE_COUNT];
  bool idle;
  tess_status status; /* a failure's message has been made the calling thread's */
} tess_writer_progress;
tess_writer_progress tess_writer_check(tess_writer *writer);

#endif
