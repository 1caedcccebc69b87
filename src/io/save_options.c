/* Reading a save's options, and choosing its format and its storage. */
#include "io/save_options.h"

#include <limits.h>
#include <string.h>

#include "core/options.h"
#include "core/text.h"
#include "io/manifest/json.h"
#include "io/schedule/schedule.h"
#include "io/storage/mpi_io.h"
#include "io/storage/posix.h"

enum { BACKGROUND_STAGING_BYTES = 256 << 20 };

static tess_status read_snapshot(const char *given, tess_memory_kind *snapshot) {
  static const char *const names[] = {"unpinned_host", "pinned_host", "device", NULL};
  int index;
  TESS_TRY(tess_setting_choice("TESSERA_IO_SNAPSHOT", given, names, &index));
  return tess_memory_kind_parse(names[index], snapshot);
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

static tess_status read_settings(const tess_comm *comm, bool in_background,
                                 tess_save_options *options, tess_save_choices *choices) {
  int layout;
  TESS_TRY(tess_setting_choice("TESSERA_IO_LAYOUT", options->layout, tess_layout_names, &layout));
  TESS_TRY(tess_setting_integer("TESSERA_IO_CHANNELS", INT_MAX, &options->channels));
  TESS_TRY(read_stripe_count(&options->stripe_count));
  TESS_TRY(tess_setting_integer("TESSERA_IO_STRIPE_BYTES", INT_MAX, &options->stripe_bytes));
  TESS_TRY(tess_cache_setting(options->cache, &choices->cache));
  TESS_TRY(read_snapshot(options->snapshot, &choices->snapshot));
  TESS_TRY(tess_setting_integer("TESSERA_IO_STAGING_BYTES", 1LL << 40, &options->staging_bytes));
  if (options->staging_bytes == 0) {
    options->staging_bytes = in_background ? BACKGROUND_STAGING_BYTES : TESS_STAGING_BYTES;
  }
  choices->layout = layout;
  choices->channel_count = (int)tess_least(options->channels ?: INT_MAX, comm->rank_count);
  if (!options->note || tess_json_is_text(options->note)) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "a save's `note` is not UTF-8");
}

static tess_status choose_format(const char *path, const tess_save_options *options,
                                 tess_save_choices *choices) {
  if (!*path) return tess_fail(TESS_ERROR_ARGUMENT, "the path to save to is empty");
  const tess_file_format *format = choices->format = tess_format_to_write(options->format, path);
  if (!format) return tess_passed_null();
  if (options->shard_bytes < 0 || (options->shard_bytes > 0 && !format->is_index)) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "`shard_bytes` is a positive size, for a safetensors index (*.json) alone");
  }
  if (!format->has_records) choices->cache = TESS_CACHE_USE;
  if (format->encode) choices->channel_count = 1;
  return TESS_OK;
}

static tess_status check_hints(const char *const *hints, const tess_mpi_io *mpi_io) {
  for (const char *const *pair = hints; pair && pair[0]; pair += 2) {
    if (pair[1] && *pair[0] && *pair[1] &&
        (!mpi_io ||
         (strlen(pair[0]) < mpi_io->key_bytes && strlen(pair[1]) < mpi_io->value_bytes))) {
      continue;
    }
    return tess_fail(TESS_ERROR_ARGUMENT, "the hint \"%s\" has no value, or is too long for MPI",
                     pair[0]);
  }
  return TESS_OK;
}

/* The variable's engine applies to checkpoints alone, so that a job can export its model too. */
static tess_status choose_storage(const tess_comm *comm, bool in_background,
                                  const tess_save_options *options, tess_save_choices *choices) {
  static const char *const engines[] = {"direct", "mpio", NULL};
  int engine;
  TESS_TRY(tess_setting_choice("TESSERA_IO_ENGINE", options->engine, engines, &engine));
  const bool is_checkpoint = choices->format->has_records;
  const bool is_collective = engine == 1 && is_checkpoint;
  const tess_mpi_io *mpi_io = tess_mpi_io_of(comm);
  const char *obstacle = NULL;
  if (is_collective && !mpi_io) obstacle = "needs a context over MPI";
  if (engine == 1 && options->engine && !is_checkpoint) obstacle = "writes only checkpoints";
  if (engine == 1 && in_background) obstacle = "has no background saves";
  if (obstacle) {
    return tess_fail(TESS_ERROR_UNSUPPORTED, "the mpio engine %s: use the direct one", obstacle);
  }
  const bool is_striped = tess_asks_for_striping(options);
  choices->storage = &tess_posix_storage;
  if (mpi_io && is_striped) choices->storage = &mpi_io->striped;
  if (mpi_io && is_collective) choices->storage = &mpi_io->collective;
  if (!mpi_io && is_striped && comm->rank == 0) {
    tess_warn(
        "striping and hints need a context over MPI, and are ignored: set the folder's "
        "striping instead, as `lfs setstripe` does");
  }
  return check_hints(options->hints, mpi_io);
}

/* mpirun passes variables to other nodes only when told to. */
static tess_status check_alike(tess_comm *comm, bool in_background,
                               const tess_save_options *options, const tess_save_choices *choices) {
  const char *format = choices->format->name;
  const int64_t chosen[] = {(int64_t)tess_checksum(format, (int64_t)strlen(format)),
                            choices->storage->write_together != NULL,
                            in_background,
                            choices->snapshot,
                            choices->layout,
                            choices->channel_count,
                            options->staging_bytes,
                            options->shard_bytes,
                            in_background && options->self_commit};
  if (tess_comm_alike(comm, tess_checksum(chosen, sizeof chosen))) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the ranks differ in a save's format, engine, layout, channels, staging, "
                   "shards, snapshot or self_commit: pass TESSERA_IO_* variables with mpirun -x");
}

tess_status tess_save_options_read(tess_comm *comm, const char *path, bool in_background,
                                   const tess_save_options *given, tess_save_options *options,
                                   tess_save_choices *choices) {
  tess_status mine = TESS_READ_OPTIONS(tess_save_options, options, given);
  if (mine == TESS_OK) mine = read_settings(comm, in_background, options, choices);
  if (mine == TESS_OK) mine = choose_format(path, options, choices);
  if (mine == TESS_OK) mine = choose_storage(comm, in_background, options, choices);
  if (mine == TESS_OK && options->on_end && !(in_background && options->self_commit)) {
    mine = tess_fail(TESS_ERROR_ARGUMENT, "`on_end` is for a background save with `self_commit`");
  }
  TESS_TRY(tess_comm_agree(comm, mine));
  return check_alike(comm, in_background, options, choices);
}
