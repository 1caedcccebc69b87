/* The stages of a save: self, lay out, move and write, seal, flush, commit. A blocking save is a
 * background one that is finished at once. */
#include "io/saving.h"

#include <limits.h>
#include <string.h>

#include "core/options.h"
#include "core/text.h"
#include "io/manifest/index.h"
#include "io/storage/mpio.h"

enum { BACKGROUND_STAGING_BYTES = 256 << 20 };

static void destroy_saving(void *self) {
  tess_saving *saving = self;
  if (saving->in_background && !saving->ended && saving->temporary.owned) {
    tess_warn(
        "the background save of %s is abandoned: its state or manager was released before a poll "
        "or a wait had committed it",
        saving->path);
  }
  if (saving->pool) tess_thread_pool_free(saving->pool);
  if (saving->schedule) tess_schedule_free(saving->schedule);
  tess_temporary_file_clear(&saving->temporary);
  tess_file_layout_clear(&saving->file_layout);
  tess_manifest_clear(&saving->manifest);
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
  TESS_TRY(tess_cache_setting(options->cache, &saving->temporary.cache));
  TESS_TRY(read_snapshot(saving));
  TESS_TRY(check_hints(options->hints));
  TESS_TRY(tess_setting_integer("TESSERA_IO_STAGING_BYTES", 1LL << 40, &options->staging_bytes));
  if (options->staging_bytes == 0) {
    options->staging_bytes = saving->in_background ? BACKGROUND_STAGING_BYTES : TESS_STAGING_BYTES;
  }
  const tess_file_format *format = tess_format_to_write(options->format, saving->path);
  if (!format) return tess_passed_null();
  saving->format = format;
  if (options->shard_bytes < 0 || (options->shard_bytes > 0 && !format->is_index)) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "`shard_bytes` is a positive size, for a safetensors index (*.json) alone");
  }
  const bool checkpoint = format->has_records;
  if (engine == 1 && (saving->in_background || (options->engine && !checkpoint))) {
    return tess_fail(TESS_ERROR_UNSUPPORTED, "the mpio engine %s: use the direct one",
                     saving->in_background ? "has no background saves" : "writes only checkpoints");
  }
  saving->uses_mpio = engine == 1 && checkpoint;
  if (saving->uses_mpio || !checkpoint) saving->temporary.cache = TESS_CACHE_USE;
  const int ranks = saving->ctx->rank_count;
  const int64_t channels = options->channels ? tess_least(options->channels, ranks) : ranks;
  saving->manifest = (tess_manifest){.step = options->step,
                                     .rank_count = ranks,
                                     .layout = layout,
                                     .channel_count = saving->format->encode ? 1 : channels};
  if (!options->note) return TESS_OK;
  if (!tess_json_is_text(options->note)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a save's `note` is not UTF-8");
  }
  saving->manifest.note = tess_format("%s", options->note);
  return TESS_OK;
}

/* mpirun passes variables to other nodes only when told to. */
static tess_status check_options_alike(const tess_saving *saving) {
  const char *format = saving->format->name;
  const int64_t chosen[] = {(int64_t)tess_checksum(format, (int64_t)strlen(format)),
                            saving->uses_mpio,
                            saving->in_background,
                            saving->snapshot,
                            saving->manifest.layout,
                            saving->manifest.channel_count,
                            saving->options.staging_bytes,
                            saving->options.shard_bytes};
  if (tess_comm_alike(saving->ctx->comm, tess_checksum(chosen, sizeof chosen))) return TESS_OK;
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

                          .in_background = in_background,
                          .temporary = TESS_NO_TEMPORARY_FILE};
  TESS_TRY_HANDLE(tess_comm_agree(ctx->comm, read_options(saving, options)));
  TESS_TRY_HANDLE(check_options_alike(saving));
  return TESS_TAKE(saving);
}

/* HDF5's work would be most of a small state's stall, so the state keeps its outcome. */
static tess_status lay_out(tess_saving *saving) {
  const tess_manifest *manifest = &saving->manifest;
  tess_state *state = saving->state;
  if (!state || !saving->format->has_records) {
    return saving->format->lay_out(manifest, &saving->file_layout);
  }
  TESS_AUTO_FREE char *index = tess_index_encode(manifest);
  const uint64_t check = tess_checksum(index, (int64_t)strlen(index));
  if (!state->file_layout.head || state->index_check != check) {
    tess_file_layout_clear(&state->file_layout);
    state->index_check = 0;
    TESS_TRY(saving->format->lay_out(manifest, &state->file_layout));
    state->index_check = check;
  }
  saving->file_layout = state->file_layout;
  saving->file_layout.head =
      tess_duplicate(state->file_layout.head, state->file_layout.head_bytes, 1);
  saving->file_layout.offsets =
      tess_duplicate(state->file_layout.offsets, manifest->count, sizeof(int64_t));
  return TESS_OK;
}

static tess_status create_file(tess_saving *saving) {
  tess_comm *comm = saving->ctx->comm;
  tess_manifest *manifest = &saving->manifest;
  tess_file_layout *layout = &saving->file_layout;
  TESS_TRY(tess_comm_agree(comm, comm->rank == 0 ? lay_out(saving) : TESS_OK));
  if (!layout->offsets) layout->offsets = TESS_NEW(int64_t, manifest->count);
  tess_comm_broadcast(comm, layout->offsets, manifest->count * (int64_t)sizeof(int64_t), 0);
  for (int64_t i = 0; i < manifest->count; i++) manifest->entries[i].offset = layout->offsets[i];
  return tess_temporary_file_create(&saving->temporary, comm, saving->path, &saving->options,
                                    layout->file_bytes);
}

static tess_status start_channel(tess_saving *saving) {
  const tess_schedule *schedule = saving->schedule;
  if (saving->uses_mpio || schedule->own.count + schedule->staged.count > 0) {
    TESS_TRY(tess_temporary_file_open(&saving->temporary));
  }
  /* Kernels may still be writing pinned arrays that are to be read in place. */
  tess_device_finish(saving->ctx->device);
  saving->writing = (tess_writing){
      .format = saving->format,
      .host_kernels = saving->ctx->device->host_kernels,
      .checks = saving->manifest.checks,
      .temporary = &saving->temporary,
      .layout = &saving->file_layout,
      .lanes = {[TESS_LANE_STAGED] = schedule->staged, [TESS_LANE_OWN] = schedule->own},
      .source = saving->source,
      .hashes_staged = saving->uses_mpio};
  return tess_writing_start(&saving->writing, &saving->pool);
}

static tess_status start(tess_saving *saving, tess_entry_source *sources) {
  tess_context *ctx = saving->ctx;
  tess_manifest *manifest = &saving->manifest;
  const tess_schedule_options options = {
      .channels = {ctx->rank_count, (int)manifest->channel_count, manifest->layout},
      .stages_all = saving->uses_mpio || saving->format->encode,
      .staging_bytes = saving->options.staging_bytes};
  saving->schedule = tess_schedule_create(ctx, sources, manifest->count, &options);
  manifest->channel_lines = TESS_TAKE(saving->schedule->channel_lines);
  if (saving->format->seal) manifest->checks = TESS_NEW(uint64_t, manifest->chunk_count);
  TESS_TRY(create_file(saving));
  return tess_comm_agree(ctx->comm, start_channel(saving));
}

/* No rank learns of a failure before the first has removed the file. */
static tess_status end(tess_saving *saving, tess_status status) {
  saving->ended = true;
  if (status == TESS_OK) return TESS_OK;
  if (saving->pool) tess_thread_pool_free(TESS_TAKE(saving->pool));
  tess_temporary_file_clear(&saving->temporary);
  tess_comm_barrier(saving->ctx->comm);
  return tess_fail_within("cannot save %s", saving->path);
}

tess_status tess_saving_start(tess_saving *saving, tess_entry_source *sources) {
  const tess_status status = start(saving, sources);
  return status == TESS_OK ? TESS_OK : end(saving, status);
}

/* Begins rounds before `stop`, and hands the oldest that is in flight to the pool. */
static void offer_round(tess_saving *saving, int64_t stop) {
  tess_schedule *schedule = saving->schedule;
  while (saving->begun < tess_least(stop, saving->offered + TESS_MOVES_AT_A_TIME)) {
    tess_schedule_round_open(schedule, saving->begun);
    tess_schedule_round_begin(schedule, saving->begun++);
  }
  tess_schedule_round_await(schedule, saving->offered++);
  tess_thread_pool_offer(saving->pool, TESS_LANE_STAGED,
                         schedule->rounds[saving->offered].first_request);
}

/* Gives back the buffers of the rounds that are written, and the snapshots that are done with.
 * Returns the end of the rounds that the staging then has room for. */
static int64_t retire(tess_saving *saving) {
  tess_schedule *schedule = saving->schedule;
  const int64_t staged = tess_thread_pool_done(saving->pool, TESS_LANE_STAGED);
  while (saving->closed < saving->offered &&
         schedule->rounds[saving->closed + 1].first_request <= staged) {
    tess_schedule_round_close(schedule, saving->closed++);
  }
  const int64_t own = tess_thread_pool_done(saving->pool, TESS_LANE_OWN);
  const int64_t next = own < schedule->own.count ? schedule->own.items[own].source : INT64_MAX;
  tess_schedule_release(schedule, tess_least(next, schedule->rounds[saving->offered].source));
  return tess_schedule_reach(schedule, saving->closed);
}

static void seal(tess_saving *saving) {
  tess_manifest *manifest = &saving->manifest;
  if (saving->format->seal) {
    tess_comm_all_reduce(saving->ctx->comm, (int64_t *)manifest->checks, manifest->chunk_count,
                         TESS_SUM);
    if (saving->ctx->rank == 0) saving->format->seal(manifest, &saving->file_layout);
  }
  saving->sealed = true;
  tess_thread_pool_offer(saving->pool, TESS_LANE_FLUSH, 1);
}

static tess_status commit_here(tess_saving *saving) {
  const tess_save_options *options = &saving->options;
  if (options->before_commit) TESS_TRY(options->before_commit(options->commit_argument));
  return tess_temporary_file_commit(&saving->temporary);
}

static tess_status agree_on_writes(tess_saving *saving) {
  return tess_comm_agree(saving->ctx->comm, tess_thread_pool_finish(saving->pool));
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
  least[IDLE] =
      tess_thread_pool_is_idle(saving->pool); /* first: the last of the work may yet fail */
  least[SOUND] = tess_thread_pool_status(saving->pool) == TESS_OK;
  least[REACH] = retire(saving);
  tess_comm_all_reduce(comm, least, MARKS, TESS_MIN);
  if (!least[SOUND])
    return end(saving, tess_comm_agree(comm, tess_thread_pool_status(saving->pool)));
  if (least[IDLE] && saving->sealed) return end(saving, commit(saving));
  if (least[IDLE] && saving->offered == saving->schedule->round_count) seal(saving);
  while (saving->offered < least[REACH]) offer_round(saving, least[REACH]);
  return TESS_OK;
}

/* A rank whose write has failed still takes part in every move. It sleeps only with no move in
 * flight, since its peers would wait for it. */
static void offer_rest(tess_saving *saving) {
  const tess_schedule *schedule = saving->schedule;
  while (saving->offered < schedule->round_count) {
    const int64_t reach = retire(saving);
    if (saving->offered < reach) {
      offer_round(saving, reach);
    } else {
      tess_thread_pool_await(saving->pool, TESS_LANE_STAGED,
                             schedule->rounds[saving->closed + 1].first_request);
    }
  }
}

/* One round at a time: no move may be in flight during a blocking call of MPI's. */
static tess_status write_through_mpio(tess_saving *saving) {
  tess_comm *comm = saving->ctx->comm;
  tess_mpio *mpio = NULL;
  TESS_TRY(tess_mpio_open(comm, &saving->temporary, &saving->file_layout, &saving->options, &mpio));
  for (int64_t round = 0; round < saving->schedule->round_count; round++) {
    offer_round(saving, round + 1);
    tess_thread_pool_await(saving->pool, TESS_LANE_STAGED, INT64_MAX);
    tess_mpio_write(mpio, saving->schedule, round);
    retire(saving);
  }
  TESS_TRY(tess_comm_agree(comm, tess_mpio_close(mpio)));
  return tess_comm_agree(
      comm, tess_mpio_confirm(&saving->temporary, saving->schedule, saving->manifest.checks));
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
