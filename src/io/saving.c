/* The stages of a save: deal, lay out, move and write, seal, flush, commit. A blocking save is a
 * background one that is finished at once, by the caller's own thread. */
#include "io/saving.h"

#include <limits.h>
#include <string.h>

#include "core/options.h"
#include "core/text.h"
#include "io/index.h"
#include "io/mpio.h"

enum { BACKGROUND_STAGING_BYTES = 256 << 20 };

static void destroy_saving(void *self) {
  tess_saving *saving = self;
  if (saving->in_background && !saving->ended && saving->draft.owned) {
    tess_warn(
        "the background save of %s is abandoned: its state was released before a poll or a "
        "wait had committed it",
        saving->path);
  }
  if (saving->writer) tess_writer_free(saving->writer);
  if (saving->transfer) tess_transfer_free(saving->transfer);
  tess_draft_clear(&saving->draft);
  tess_outline_clear(&saving->outline);
  tess_listing_clear(&saving->listing);
  free(saving->path);
  free(saving);
}

static tess_status check_hints(const char *const *hints) {
  for (const char *const *pair = hints; pair && pair[0]; pair += 2) {
    if (pair[1] && *pair[0] && *pair[1] && strlen(pair[0]) < MPI_MAX_INFO_KEY &&
        strlen(pair[1]) < MPI_MAX_INFO_VAL) {
      continue;
    }
    return tess_fail(TESS_ERROR_ARGUMENT, "the hint \"%s\" has no value, or is too long for MPI",
                     pair[0]);
  }
  return TESS_OK;
}

static tess_status read_options(tess_saving *saving, const tess_save_options *given) {
  static const char *const engines[] = {"direct", "mpio", NULL};
  tess_save_options *options = &saving->options;
  int engine;
  int layout;
  TESS_TRY(TESS_READ_OPTIONS(tess_save_options, options, given));
  TESS_TRY(tess_setting_choice("TESSERA_IO_ENGINE", options->engine, engines, &engine));
  TESS_TRY(tess_setting_choice("TESSERA_IO_LAYOUT", options->layout, tess_layout_names, &layout));
  TESS_TRY(tess_setting_integer("TESSERA_IO_CHANNELS", INT_MAX, &options->channels));
  TESS_TRY(tess_setting_integer("TESSERA_IO_STRIPE_COUNT", INT_MAX, &options->stripe_count));
  TESS_TRY(tess_setting_integer("TESSERA_IO_STRIPE_BYTES", INT_MAX, &options->stripe_bytes));
  TESS_TRY(check_hints(options->hints));
  if (options->staging_bytes < 0) return tess_fail(TESS_ERROR_ARGUMENT, "staging_bytes is below 0");
  if (options->staging_bytes == 0) {
    options->staging_bytes = saving->in_background ? BACKGROUND_STAGING_BYTES : TESS_STAGING_BYTES;
  }
  saving->format = tess_format_to_write(options->format, saving->path);
  if (!saving->format) return tess_passed_null();
  const bool checkpoint = saving->format == &tess_checkpoint_format;
  if (engine == 1 && (saving->in_background || (options->engine && !checkpoint))) {
    return tess_fail(TESS_ERROR_UNSUPPORTED, "the mpio engine %s: use the direct one",
                     saving->in_background ? "has no background saves" : "writes only checkpoints");
  }
  saving->uses_mpio = engine == 1 && checkpoint;
  const int ranks = saving->ctx->rank_count;
  const int64_t channels = options->channels ? tess_least(options->channels, ranks) : ranks;
  saving->listing = (tess_listing){.step = options->step,
                                   .rank_count = ranks,
                                   .layout = layout,
                                   .channel_count = saving->format->encode ? 1 : channels};
  return TESS_OK;
}

tess_saving *tess_saving_create(tess_context *ctx, const char *path,
                                const tess_save_options *options, bool in_background) {
  if (!path || !*path) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "the path to save to is empty");
  TESS_AUTO(tess_saving) saving = TESS_NEW(tess_saving, 1);
  *saving = (tess_saving){.handle = tess_handle_make(destroy_saving),
                          .ctx = ctx,
                          .path = tess_format("%s", path),
                          .in_background = in_background,
                          .draft = {.descriptor = -1}};
  TESS_TRY_HANDLE(read_options(saving, options));
  return TESS_TAKE(saving);
}

/* HDF5's work would be most of a small state's stall, so the state keeps its outcome. */
static tess_status lay_out(tess_saving *saving) {
  const tess_listing *listing = &saving->listing;
  tess_state *state = saving->state;
  if (!state || saving->format != &tess_checkpoint_format) {
    return saving->format->lay_out(listing, &saving->outline);
  }
  TESS_AUTO_FREE char *index = tess_index_encode(listing);
  const uint64_t check = tess_check_word(index, (int64_t)strlen(index));
  if (!state->outline.head || state->index_check != check) {
    tess_outline_clear(&state->outline);
    state->index_check = 0;
    TESS_TRY(saving->format->lay_out(listing, &state->outline));
    state->index_check = check;
  }
  saving->outline = state->outline;
  saving->outline.head = tess_duplicate(state->outline.head, state->outline.head_bytes, 1);
  saving->outline.offsets = tess_duplicate(state->outline.offsets, listing->count, sizeof(int64_t));
  return TESS_OK;
}

static tess_status create_file(tess_saving *saving) {
  tess_comm *comm = saving->ctx->comm;
  tess_listing *listing = &saving->listing;
  tess_outline *outline = &saving->outline;
  TESS_TRY(tess_comm_agree(comm, comm->rank == 0 ? lay_out(saving) : TESS_OK));
  if (!outline->offsets) outline->offsets = TESS_NEW(int64_t, listing->count);
  tess_comm_broadcast(comm, outline->offsets, listing->count * (int64_t)sizeof(int64_t), 0);
  for (int64_t i = 0; i < listing->count; i++) listing->entries[i].offset = outline->offsets[i];
  return tess_draft_create(&saving->draft, comm, saving->path, &saving->options,
                           outline->file_bytes);
}

static tess_status start_channel(tess_saving *saving) {
  const tess_transfer *transfer = saving->transfer;
  saving->writer = tess_writer_create(&(tess_writer_setup){.format = saving->format,
                                                           .checks = saving->listing.checks,
                                                           .draft = &saving->draft,
                                                           .outline = &saving->outline,
                                                           .transfer = transfer,
                                                           .source = saving->source,
                                                           .hashes_staged = saving->uses_mpio});
  if (saving->uses_mpio || transfer->own_count + transfer->staged_count > 0) {
    TESS_TRY(tess_draft_open(&saving->draft));
  }
  /* Kernels may still be writing pinned arrays that are to be read in place. */
  for (int64_t i = 0; i < transfer->own_count; i++) {
    if (!transfer->parcels[transfer->own[i].parcel].array) continue;
    tess_device_finish(saving->ctx->device);
    break;
  }
  return TESS_OK;
}

static tess_status start(tess_saving *saving, tess_parcel *parcels) {
  tess_context *ctx = saving->ctx;
  tess_listing *listing = &saving->listing;
  const tess_transfer_options options = {
      .channels = {ctx->rank_count, (int)listing->channel_count, listing->layout},
      .stages_all = saving->uses_mpio || saving->format->encode,
      .staging_bytes = saving->options.staging_bytes};
  saving->transfer = tess_transfer_create(ctx, parcels, listing->count, &options);
  listing->channel_lines = TESS_TAKE(saving->transfer->channel_lines);
  if (saving->format->seal) listing->checks = TESS_NEW(uint64_t, listing->tile_count);
  TESS_TRY(create_file(saving));
  tess_status mine = start_channel(saving);
  if (mine == TESS_OK && saving->in_background) mine = tess_writer_start_thread(saving->writer);
  return tess_comm_agree(ctx->comm, mine);
}

/* No rank learns of a failure before the first has removed the file. */
static tess_status end(tess_saving *saving, tess_status status) {
  saving->ended = true;
  if (status == TESS_OK) return TESS_OK;
  if (saving->writer) tess_writer_stop_thread(saving->writer);
  tess_draft_clear(&saving->draft);
  tess_comm_barrier(saving->ctx->comm);
  return tess_fail_within("cannot save %s", saving->path);
}

tess_status tess_saving_start(tess_saving *saving, tess_parcel *parcels) {
  const tess_status status = start(saving, parcels);
  return status == TESS_OK ? TESS_OK : end(saving, status);
}

/* As many as fit the staging, which holds the rounds from `oldest` on. */
static void begin_rounds(tess_saving *saving, int64_t oldest) {
  tess_transfer *transfer = saving->transfer;
  while (saving->begun < transfer->round_count &&
         saving->begun - saving->offered < TESS_ROUNDS_AT_A_TIME &&
         tess_transfer_fits(transfer, oldest, saving->begun + 1)) {
    tess_round_open(transfer, saving->begun);
    tess_round_begin(transfer, saving->begun++);
  }
}

static void offer_rounds(tess_saving *saving, int64_t stop) {
  while (saving->offered < stop) tess_round_await(saving->transfer, saving->offered++);
  tess_device_finish(saving->ctx->device);
  const tess_round *last = &saving->transfer->rounds[stop - 1];
  tess_writer_offer(saving->writer, last->first_portion + last->portion_count);
}

/* Gives back the buffers of the rounds that are written, and the snapshots that are done with. */
static tess_writer_progress retire(tess_saving *saving) {
  tess_transfer *transfer = saving->transfer;
  const tess_writer_progress progress = tess_writer_check(saving->writer);
  for (; saving->closed < saving->offered; saving->closed++) {
    const tess_round *round = &transfer->rounds[saving->closed];
    if (round->first_portion + round->portion_count > progress.done[TESS_LANE_STAGED]) break;
    tess_round_close(transfer, saving->closed);
  }
  const int64_t own = progress.done[TESS_LANE_OWN];
  const int64_t next = own < transfer->own_count ? transfer->own[own].parcel : INT64_MAX;
  tess_transfer_release(transfer, tess_least(next, transfer->rounds[saving->offered].parcel));
  return progress;
}

static void seal(tess_saving *saving) {
  tess_listing *listing = &saving->listing;
  if (saving->format->seal) {
    tess_comm_all_reduce(saving->ctx->comm, (int64_t *)listing->checks, listing->tile_count,
                         TESS_SUM);
    if (saving->ctx->rank == 0) saving->format->seal(listing, &saving->outline);
  }
  saving->sealed = true;
  tess_writer_offer_flush(saving->writer);
}

static tess_status commit_here(tess_saving *saving) {
  const tess_save_options *options = &saving->options;
  if (options->before_commit) TESS_TRY(options->before_commit(options->commit_argument));
  return tess_draft_commit(&saving->draft);
}

static tess_status agree_on_writes(tess_saving *saving) {
  return tess_comm_agree(saving->ctx->comm, tess_writer_check(saving->writer).status);
}

static tess_status commit(tess_saving *saving) {
  TESS_TRY(agree_on_writes(saving));
  return tess_comm_agree(saving->ctx->comm, saving->ctx->rank == 0 ? commit_here(saving) : TESS_OK);
}

/* Moves are begun in one order on all ranks, among the program's own, so the slowest channel sets
 * the pace. None is left in flight between polls. */
tess_status tess_saving_poll(tess_saving *saving) {
  enum { SOUND, IDLE, CLOSED, MARKS };
  const tess_writer_progress progress = retire(saving);
  int64_t least[MARKS] = {progress.status == TESS_OK, progress.idle, saving->closed};
  tess_comm_all_reduce(saving->ctx->comm, least, MARKS, TESS_MIN);
  if (!least[SOUND]) return end(saving, agree_on_writes(saving));
  if (least[IDLE] && saving->sealed) return end(saving, commit(saving));
  if (least[IDLE] && least[CLOSED] == saving->transfer->round_count) seal(saving);
  for (begin_rounds(saving, least[CLOSED]); saving->offered < saving->begun;
       begin_rounds(saving, least[CLOSED])) {
    offer_rounds(saving, saving->begun);
  }
  return TESS_OK;
}

/* A rank whose write has failed still takes part in every move. */
static void write_rest(tess_saving *saving, tess_mpio *mpio) {
  tess_transfer *transfer = saving->transfer;
  tess_writer_work(saving->writer, TESS_LANE_STAGED, INT64_MAX);
  retire(saving);
  for (int64_t round = saving->offered; round < transfer->round_count; round++) {
    begin_rounds(saving, round);
    if (!mpio) tess_writer_work(saving->writer, TESS_LANE_OWN, tess_transfer_pace(transfer, round));
    offer_rounds(saving, round + 1);
    tess_writer_work(saving->writer, TESS_LANE_STAGED, INT64_MAX);
    if (mpio) tess_mpio_write(mpio, transfer, round);
    retire(saving);
  }
}

static tess_status write_through_mpio(tess_saving *saving) {
  tess_comm *comm = saving->ctx->comm;
  tess_mpio *mpio = NULL;
  TESS_TRY(tess_mpio_open(comm, &saving->draft, &saving->outline, &saving->options, &mpio));
  write_rest(saving, mpio);
  TESS_TRY(tess_comm_agree(comm, tess_mpio_close(mpio)));
  return tess_comm_agree(
      comm, tess_mpio_confirm(&saving->draft, saving->transfer, saving->listing.checks));
}

static tess_status finish(tess_saving *saving) {
  tess_writer_stop_thread(saving->writer);
  if (!saving->sealed) {
    if (saving->uses_mpio) {
      TESS_TRY(write_through_mpio(saving));
    } else {
      write_rest(saving, NULL);
    }
    tess_writer_drain(saving->writer);
    TESS_TRY(agree_on_writes(saving));
    seal(saving);
  }
  tess_writer_drain(saving->writer);
  return commit(saving);
}

tess_status tess_saving_finish(tess_saving *saving) { return end(saving, finish(saving)); }
