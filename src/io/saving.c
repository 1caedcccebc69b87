/* The stages of a save: deal, lay out, move and write, seal, flush, commit. A blocking save is a
 * background one that is finished at once. */
#include "io/saving.h"

#include <limits.h>
#include <string.h>

#include "core/options.h"
#include "core/text.h"
#include "io/formats/formats.h"
#include "io/index.h"
#include "io/mpio.h"

enum { BACKGROUND_STAGING_BYTES = 256 << 20 };

static void destroy_saving(void *self) {
  tess_saving *saving = self;
  if (saving->in_background && !saving->ended && saving->draft.owned) {
    tess_warn(
        "the background save of %s is abandoned: its state or manager was released before a poll "
        "or a wait had committed it",
        saving->path);
  }
  if (saving->crew) tess_crew_free(saving->crew);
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

static tess_status read_snapshot(tess_saving *saving) {
  static const char *const names[] = {"unpinned_host", "pinned_host", "device", NULL};
  int index;
  TESS_TRY(tess_setting_choice("TESSERA_IO_SNAPSHOT", saving->options.snapshot, names, &index));
  return tess_memory_kind_parse(names[index], &saving->snapshot);
}

/* To Lustre's tools -1 means every target, but Open MPI takes it for no request. Lustre gives as
 * many targets as it has to one who asks for more, so its largest count means the same to all. */
static tess_status read_stripe_count(int64_t *count) {
  enum { LUSTRE_MOST_STRIPES = 2000 };
  static const char variable[] = "TESSERA_IO_STRIPE_COUNT";
  const char *text = *count == 0 ? tess_setting_text(variable, NULL) : NULL;
  if (*count == -1 || (text && strcmp(text, "-1") == 0)) *count = LUSTRE_MOST_STRIPES;
  if (tess_setting_integer(variable, INT_MAX, count) == TESS_OK) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "%s, or -1 for all targets", tess_last_error());
}

static tess_status read_options(tess_saving *saving, const tess_save_options *given) {
  static const char *const engines[] = {"direct", "mpio", NULL};
  tess_save_options *options = &saving->options;
  int engine;
  int layout;
  if (!*saving->path) return tess_fail(TESS_ERROR_ARGUMENT, "the path to save to is empty");
  TESS_TRY(TESS_READ_OPTIONS(tess_save_options, options, given));
  TESS_TRY(tess_setting_choice("TESSERA_IO_ENGINE", options->engine, engines, &engine));
  TESS_TRY(tess_setting_choice("TESSERA_IO_LAYOUT", options->layout, tess_layout_names, &layout));
  TESS_TRY(tess_setting_integer("TESSERA_IO_CHANNELS", INT_MAX, &options->channels));
  TESS_TRY(read_stripe_count(&options->stripe_count));
  TESS_TRY(tess_setting_integer("TESSERA_IO_STRIPE_BYTES", INT_MAX, &options->stripe_bytes));
  TESS_TRY(tess_cache_setting(options->cache, &saving->draft.cache));
  TESS_TRY(read_snapshot(saving));
  TESS_TRY(check_hints(options->hints));
  TESS_TRY(tess_setting_integer("TESSERA_IO_STAGING_BYTES", 1LL << 40, &options->staging_bytes));
  if (options->staging_bytes == 0) {
    options->staging_bytes = saving->in_background ? BACKGROUND_STAGING_BYTES : TESS_STAGING_BYTES;
  }
  const tess_file_format *format = tess_format_to_write(options->format, saving->path);
  if (!format) return tess_passed_null();
  saving->format = format;
  if (options->shard_bytes < 0 ||
      (options->shard_bytes > 0 && saving->format != &tess_safetensors_index_format)) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "`shard_bytes` is a positive size, for a safetensors index (*.json) alone");
  }
  const bool checkpoint = saving->format == &tess_checkpoint_format;
  if (engine == 1 && (saving->in_background || (options->engine && !checkpoint))) {
    return tess_fail(TESS_ERROR_UNSUPPORTED, "the mpio engine %s: use the direct one",
                     saving->in_background ? "has no background saves" : "writes only checkpoints");
  }
  saving->uses_mpio = engine == 1 && checkpoint;
  if (saving->uses_mpio || !checkpoint) saving->draft.cache = TESS_CACHE_USE;
  const int ranks = saving->ctx->rank_count;
  const int64_t channels = options->channels ? tess_least(options->channels, ranks) : ranks;
  saving->listing = (tess_listing){.step = options->step,
                                   .rank_count = ranks,
                                   .layout = layout,
                                   .channel_count = saving->format->encode ? 1 : channels};
  if (!options->note) return TESS_OK;
  if (!tess_json_is_text(options->note)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a save's `note` is not UTF-8");
  }
  saving->listing.note = tess_format("%s", options->note);
  return TESS_OK;
}

/* mpirun passes variables to other nodes only when told to. */
static tess_status check_options_alike(const tess_saving *saving) {
  const char *format = saving->format->name;
  const int64_t chosen[] = {(int64_t)tess_check_word(format, (int64_t)strlen(format)),
                            saving->uses_mpio,
                            saving->in_background,
                            saving->snapshot,
                            saving->listing.layout,
                            saving->listing.channel_count,
                            saving->options.staging_bytes,
                            saving->options.shard_bytes};
  if (tess_comm_alike(saving->ctx->comm, tess_check_word(chosen, sizeof chosen))) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the ranks differ in a save's format, engine, layout, channels, staging, "
                   "shards or snapshot: pass TESSERA_IO_* variables with mpirun -x");
}

tess_saving *tess_saving_create(tess_context *ctx, const char *path,
                                const tess_save_options *options, bool in_background) {
  TESS_AUTO(tess_saving) saving = TESS_NEW(tess_saving, 1);
  *saving = (tess_saving){.handle = tess_handle_make(destroy_saving),
                          .ctx = ctx,
                          .path = tess_format("%s", path ? path : ""),
                          .format = &tess_checkpoint_format,
                          .in_background = in_background,
                          .draft = TESS_NO_DRAFT};
  TESS_TRY_HANDLE(tess_comm_agree(ctx->comm, read_options(saving, options)));
  TESS_TRY_HANDLE(check_options_alike(saving));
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
  if (saving->uses_mpio || transfer->own.count + transfer->staged.count > 0) {
    TESS_TRY(tess_draft_open(&saving->draft));
  }
  /* Kernels may still be writing pinned arrays that are to be read in place. */
  tess_device_finish(saving->ctx->device);
  saving->writing = (tess_writing){
      .format = saving->format,
      .host_kernels = saving->ctx->device->host_kernels,
      .checks = saving->listing.checks,
      .draft = &saving->draft,
      .outline = &saving->outline,
      .lanes = {[TESS_LANE_STAGED] = transfer->staged, [TESS_LANE_OWN] = transfer->own},
      .source = saving->source,
      .hashes_staged = saving->uses_mpio};
  return tess_writing_start(&saving->writing, &saving->crew);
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
  return tess_comm_agree(ctx->comm, start_channel(saving));
}

/* No rank learns of a failure before the first has removed the file. */
static tess_status end(tess_saving *saving, tess_status status) {
  saving->ended = true;
  if (status == TESS_OK) return TESS_OK;
  if (saving->crew) tess_crew_free(TESS_TAKE(saving->crew));
  tess_draft_clear(&saving->draft);
  tess_comm_barrier(saving->ctx->comm);
  return tess_fail_within("cannot save %s", saving->path);
}

tess_status tess_saving_start(tess_saving *saving, tess_parcel *parcels) {
  const tess_status status = start(saving, parcels);
  return status == TESS_OK ? TESS_OK : end(saving, status);
}

/* Begins rounds before `stop`, and hands the oldest that is in flight to the crew. */
static void offer_round(tess_saving *saving, int64_t stop) {
  tess_transfer *transfer = saving->transfer;
  while (saving->begun < tess_least(stop, saving->offered + TESS_MOVES_AT_A_TIME)) {
    tess_round_open(transfer, saving->begun);
    tess_round_begin(transfer, saving->begun++);
  }
  tess_round_await(transfer, saving->offered++);
  tess_crew_offer(saving->crew, TESS_LANE_STAGED, transfer->rounds[saving->offered].first_portion);
}

/* Gives back the buffers of the rounds that are written, and the snapshots that are done with.
 * Returns the end of the rounds that the staging then has room for. */
static int64_t retire(tess_saving *saving) {
  tess_transfer *transfer = saving->transfer;
  const int64_t staged = tess_crew_done(saving->crew, TESS_LANE_STAGED);
  while (saving->closed < saving->offered &&
         transfer->rounds[saving->closed + 1].first_portion <= staged) {
    tess_round_close(transfer, saving->closed++);
  }
  const int64_t own = tess_crew_done(saving->crew, TESS_LANE_OWN);
  const int64_t next = own < transfer->own.count ? transfer->own.items[own].parcel : INT64_MAX;
  tess_transfer_release(transfer, tess_least(next, transfer->rounds[saving->offered].parcel));
  return tess_transfer_reach(transfer, saving->closed);
}

static void seal(tess_saving *saving) {
  tess_listing *listing = &saving->listing;
  if (saving->format->seal) {
    tess_comm_all_reduce(saving->ctx->comm, (int64_t *)listing->checks, listing->tile_count,
                         TESS_SUM);
    if (saving->ctx->rank == 0) saving->format->seal(listing, &saving->outline);
  }
  saving->sealed = true;
  tess_crew_offer(saving->crew, TESS_LANE_FLUSH, 1);
}

static tess_status commit_here(tess_saving *saving) {
  const tess_save_options *options = &saving->options;
  if (options->before_commit) TESS_TRY(options->before_commit(options->commit_argument));
  return tess_draft_commit(&saving->draft);
}

static tess_status agree_on_writes(tess_saving *saving) {
  return tess_comm_agree(saving->ctx->comm, tess_crew_finish(saving->crew));
}

static tess_status commit(tess_saving *saving) {
  TESS_TRY(agree_on_writes(saving));
  return tess_comm_agree(saving->ctx->comm, saving->ctx->rank == 0 ? commit_here(saving) : TESS_OK);
}

/* Moves are begun in one order on all ranks, among the program's own, so the slowest channel sets
 * the pace. None is left in flight between polls. */
tess_status tess_saving_poll(tess_saving *saving) {
  enum { IDLE, SOUND, REACH, MARKS };
  tess_comm *comm = saving->ctx->comm;
  int64_t least[MARKS];
  least[IDLE] = tess_crew_is_idle(saving->crew); /* first: the last of the work may yet fail */
  least[SOUND] = tess_crew_status(saving->crew) == TESS_OK;
  least[REACH] = retire(saving);
  tess_comm_all_reduce(comm, least, MARKS, TESS_MIN);
  if (!least[SOUND]) return end(saving, tess_comm_agree(comm, tess_crew_status(saving->crew)));
  if (least[IDLE] && saving->sealed) return end(saving, commit(saving));
  if (least[IDLE] && saving->offered == saving->transfer->round_count) seal(saving);
  while (saving->offered < least[REACH]) offer_round(saving, least[REACH]);
  return TESS_OK;
}

/* A rank whose write has failed still takes part in every move. It sleeps only with no move in
 * flight, since its peers would wait for it. */
static void offer_rest(tess_saving *saving) {
  const tess_transfer *transfer = saving->transfer;
  while (saving->offered < transfer->round_count) {
    const int64_t reach = retire(saving);
    if (saving->offered < reach) {
      offer_round(saving, reach);
    } else {
      tess_crew_await(saving->crew, TESS_LANE_STAGED,
                      transfer->rounds[saving->closed + 1].first_portion);
    }
  }
}

/* One round at a time: no move may be in flight during a blocking call of MPI's. */
static tess_status write_through_mpio(tess_saving *saving) {
  tess_comm *comm = saving->ctx->comm;
  tess_mpio *mpio = NULL;
  TESS_TRY(tess_mpio_open(comm, &saving->draft, &saving->outline, &saving->options, &mpio));
  for (int64_t round = 0; round < saving->transfer->round_count; round++) {
    offer_round(saving, round + 1);
    tess_crew_await(saving->crew, TESS_LANE_STAGED, INT64_MAX);
    tess_mpio_write(mpio, saving->transfer, round);
    retire(saving);
  }
  TESS_TRY(tess_comm_agree(comm, tess_mpio_close(mpio)));
  return tess_comm_agree(
      comm, tess_mpio_confirm(&saving->draft, saving->transfer, saving->listing.checks));
}

static tess_status finish(tess_saving *saving) {
  if (saving->uses_mpio) TESS_TRY(write_through_mpio(saving));
  if (!saving->sealed) {
    offer_rest(saving);
    TESS_TRY(agree_on_writes(saving));
    seal(saving);
  }
  return commit(saving);
}

tess_status tess_saving_finish(tess_saving *saving) {
  return saving->ended ? TESS_OK : end(saving, finish(saving));
}
