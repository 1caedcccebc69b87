/* A save under way, from its sources to its commit. Every call is collective. */
#ifndef TESS_IO_SAVING_H
#define TESS_IO_SAVING_H

#include "io/schedule/schedule.h"
#include "io/schedule/writing.h"
#include "io/state/state.h"

typedef struct tess_saving {
  tess_handle handle;
  tess_context *ctx;
  char *path;
  const tess_file_format *format;
  tess_save_options options; /* with the variables read; its strings and hints may be gone */
  bool uses_mpio, in_background;
  tess_memory_kind snapshot;

  /* The caller fills and finishes the manifest, and gives a state or a source. */
  tess_manifest manifest;
  tess_state *state; /* not held: it holds a background save, and outlives any other */
  tess_file *source;

  tess_file_layout file_layout;
  tess_temporary_file temporary;
  tess_schedule *schedule;
  tess_writing writing;
  tess_thread_pool *pool;
  int64_t begun, offered, closed; /* rounds */
  bool sealed, ended;
} tess_saving;
TESS_DEFINE_AUTO(tess_saving, tess_drop)

/* NULL, with a message, for options that are wrong on any rank, or that differ between ranks.
 * Dropping a save that has not ended abandons it. */
tess_saving *tess_saving_create(tess_context *ctx, const char *path,
                                const tess_save_options *options, bool in_background);

/* Takes over a source for each entry, in the manifest's order. */
tess_status tess_saving_start(tess_saving *saving, tess_entry_source *sources);

/* Each sets `ended` when it has committed or failed, which the second always does. */
tess_status tess_saving_poll(tess_saving *saving);
tess_status tess_saving_finish(tess_saving *saving);

#endif
