/* Opening a file on every rank, listing it, and reading a stretch of it. */
#include "io/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "core/options.h"
#include "io/disk.h"
#include "io/formats/formats.h"
#include "io/reading.h"

static void destroy_file(void *self) {
  tess_file *file = self;
  if (file->reader && file->format->close) file->format->close(file->reader);
  if (file->descriptor >= 0) close(file->descriptor);
  if (file->uncached >= 0) close(file->uncached);
  tess_listing_clear(&file->listing);
  pthread_mutex_destroy(&file->progress_lock);
  free(file->path);
  free(file);
}

static tess_status open_here(tess_file *file) {
  if (file->memory) {
    memcpy(file->start, file->memory, tess_least(file->bytes, TESS_FILE_START_BYTES));
    return TESS_OK;
  }
  tess_cache cache;
  TESS_TRY(tess_cache_setting(TESS_TAKE(file->options.cache), &cache));
  struct stat about = {0};
  const tess_status status = tess_disk_open(AT_FDCWD, file->path, &file->descriptor, &about);
  if (status == TESS_ERROR_NOT_FOUND && file->comm->rank != 0) {
    return tess_fail(TESS_ERROR_IO, "No such file or directory: do all ranks share its folder?");
  }
  TESS_TRY(status);
  TESS_TRY(tess_disk_bypass(file->descriptor, cache, &file->uncached));
  file->bytes = about.st_size;
  return tess_disk_read(file->descriptor, file->start,
                        tess_least(file->bytes, TESS_FILE_START_BYTES), 0);
}

/* Otherwise a file that is being replaced, or one on each node's own disk, would seem damaged. */
static tess_status check_same_file(const tess_file *file, uint64_t word) {
  if (tess_comm_alike(file->comm, word)) return TESS_OK;
  return tess_fail(TESS_ERROR_IO, "the ranks see different %s",
                   file->memory ? "bytes in it" : "files at that path");
}

/* A format's `open` may take collective steps that depend on these. */
static tess_status check_options_alike(const tess_file *file) {
  const char *format = file->format->name;
  const bool described = file->format == &tess_bincode_format;
  const int64_t chosen[] = {(int64_t)tess_check_word(format, (int64_t)strlen(format)),
                            file->options.salvage != 0, described ? file->options.dtype : 0,
                            described ? file->options.ndim : 0};
  if (tess_comm_alike(file->comm, tess_check_word(chosen, sizeof chosen))) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the ranks differ in its format, dtype or number of axes, or only some salvage");
}

static tess_status open_everywhere(tess_file *file, const tess_file_options *options) {
  tess_status mine = TESS_READ_OPTIONS(tess_file_options, &file->options, options);
  const char *format = TESS_TAKE(file->options.format);
  file->format_was_named = format != NULL;
  TESS_TRY(tess_comm_agree(file->comm, mine == TESS_OK ? open_here(file) : mine));
  TESS_TRY(check_same_file(file, tess_check_word(file->start, sizeof file->start) + file->bytes));
  file->format = tess_format_to_read(format, file);
  mine = tess_comm_agree(file->comm, file->format ? TESS_OK : tess_passed_null());
  if (mine != TESS_OK || !file->format) return mine;
  TESS_TRY(check_options_alike(file));
  mine = file->format->open(file);
  if (mine == TESS_OK) mine = tess_listing_finish(&file->listing);
  TESS_TRY(tess_comm_agree(file->comm, mine));
  return check_same_file(file, tess_listing_digest(&file->listing));
}

static tess_file *open_file(tess_context *ctx, const char *path, const char *memory, int64_t bytes,
                            const tess_file_options *options) {
  TESS_ENTER(ctx);
  TESS_AUTO(tess_file) file = TESS_NEW(tess_file, 1);
  file->handle = tess_handle_make(destroy_file);
  file->comm = ctx->comm;
  file->path = tess_format("%s", path);
  file->descriptor = file->uncached = -1;
  file->memory = memory;
  file->bytes = bytes;
  pthread_mutex_init(&file->progress_lock, NULL);
  if (open_everywhere(file, options) != TESS_OK) {
    tess_fail_within("cannot read %s", path);
    return NULL;
  }
  return TESS_YIELD(tess_scope_adopt(ctx, TESS_TAKE(file)));
}

tess_file *tess_file_open(tess_context *ctx, const char *path, const tess_file_options *options) {
  TESS_TRY_HANDLE(tess_context_check(ctx));
  TESS_ENTER(ctx);
  TESS_TRY_HANDLE(tess_comm_agree(
      ctx->comm, path ? TESS_OK : tess_fail(TESS_ERROR_ARGUMENT, "the path to read is NULL")));
  return TESS_YIELD(open_file(ctx, path, NULL, 0, options));
}

tess_file *tess_file_open_memory(tess_context *ctx, const void *bytes, size_t size,
                                 const tess_file_options *options) {
  const bool sound = bytes && size <= INT64_MAX;
  TESS_TRY_HANDLE(tess_comm_agree(
      ctx->comm, sound ? TESS_OK : tess_fail(TESS_ERROR_ARGUMENT, "there is no buffer to read")));
  return open_file(ctx, "the buffer", bytes, (int64_t)size, options);
}

static int64_t spread_of(const int64_t *lines, int64_t count) {
  int64_t least = INT64_MAX;
  int64_t most = 0;
  for (int64_t i = 0; i < count; i++) {
    least = tess_least(least, lines[i]);
    most = tess_most(most, lines[i]);
  }
  return count > 0 ? most - least : 0;
}

tess_status tess_file_read_report(const tess_file *file, tess_file_report *report) {
  if (!file) return tess_passed_null();
  const tess_listing *listing = &file->listing;
  tess_file_report found = {.format = file->format->name,
                            .file_bytes = file->bytes,
                            .tensors = listing->count,
                            .tiles = listing->tile_count,
                            .layout = ""};
  int64_t lines = 0;
  for (int64_t i = 0; i < listing->count; i++) {
    const int64_t bytes = tess_entry_bytes(&listing->entries[i]);
    const int64_t tile_lines = tess_divide_up(tess_least(bytes, TESS_TILE_BYTES), TESS_LINE_BYTES);
    found.data_bytes += bytes;
    found.largest_tile_lines = tess_most(found.largest_tile_lines, tile_lines);
    lines += tess_divide_up(bytes, TESS_LINE_BYTES);
  }
  if (listing->checks) {
    found.version = listing->version;
    found.step = listing->step;
    found.note = listing->note;
    found.rank_count = listing->rank_count;
    found.layout = tess_layout_names[listing->layout];
    found.padding_bytes = lines * TESS_LINE_BYTES - found.data_bytes;
    found.check_bytes = listing->tile_count * (int64_t)sizeof(uint64_t);
    found.channel_count = listing->channel_count;
    found.channel_lines = listing->channel_lines;
    found.spread_lines = spread_of(listing->channel_lines, listing->channel_count);
    found.digest = tess_listing_digest(listing);
  }
  return TESS_WRITE_OPTIONS(tess_file_report, report, &found);
}

static tess_status check_index(const tess_file *file, int64_t index) {
  if (!file) return tess_passed_null();
  if (index >= 0 && index < file->listing.count) return TESS_OK;
  if (index == -1 && tess_last_status() == TESS_ERROR_NOT_FOUND) return tess_passed_null();
  return tess_fail(TESS_ERROR_ARGUMENT, "%s has %" PRId64 " entries, and none numbered %" PRId64,
                   file->path, file->listing.count, index);
}

tess_status tess_file_read_entry(const tess_file *file, int64_t index, tess_file_entry *entry) {
  TESS_TRY(check_index(file, index));
  const tess_entry *listed = &file->listing.entries[index];
  const tess_file_entry found = {.name = listed->name,
                                 .kind = listed->kind,
                                 .dtype = listed->dtype,
                                 .shape = listed->shape,
                                 .bytes = tess_entry_bytes(listed),
                                 .sharding = listed->sharding ? listed->sharding : "",
                                 .obstacle = listed->obstacle ? listed->obstacle : ""};
  return TESS_WRITE_OPTIONS(tess_file_entry, entry, &found);
}

int64_t tess_file_find(const tess_file *file, const char *name) {
  if (!file || !name) {
    tess_passed_null();
    return -1;
  }
  const int64_t index = tess_listing_find(&file->listing, name);
  if (index < 0 && file->listing.count == 1) {
    tess_fail(TESS_ERROR_NOT_FOUND, "%s has no \"%s\", only \"%s\"", file->path, name,
              file->listing.entries->name);
  } else if (index < 0) {
    tess_fail(TESS_ERROR_NOT_FOUND, "%s has no \"%s\"", file->path, name);
  }
  return index;
}

/* Whole tiles go straight to the caller, and those at the ends through a tile of scratch. */
static tess_status read_bytes(tess_file *file, const tess_entry *entry, int64_t start, int64_t stop,
                              char *values) {
  for (int64_t at = start; at < stop;) {
    const int64_t skipped = at % TESS_TILE_BYTES;
    const int64_t whole = stop == tess_entry_bytes(entry)
                              ? tess_divide_up(stop - at, TESS_TILE_BYTES)
                              : (stop - at) / TESS_TILE_BYTES;
    const bool straight = skipped == 0 && whole > 0;
    const tess_run run = {at / TESS_TILE_BYTES, straight ? whole : 1};
    const int64_t bytes = tess_least(tess_run_bytes(entry, run) - skipped, stop - at);
    char *target = values + (at - start);
    TESS_AUTO_FREE char *tile = straight ? NULL : TESS_NEW(char, tess_run_bytes(entry, run));
    TESS_TRY(tess_file_read_run(file, entry, run, tile ? tile : target, NULL));
    if (tile) memcpy(target, tile + skipped, bytes);
    at += bytes;
  }
  return TESS_OK;
}

tess_status tess_file_read(tess_file *file, int64_t index, int64_t start, int64_t count,
                           void *values) {
  TESS_TRY(check_index(file, index));
  const tess_entry *entry = &file->listing.entries[index];
  const int64_t total = tess_shape_count(entry->shape);
  if (start < 0 || count < 0 || start > total || count > total - start || (!values && count > 0)) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "cannot read %" PRId64 " elements from %" PRId64 " on%s: \"%s\" has %" PRId64,
                     count, start, values ? "" : " into NULL", entry->name, total);
  }
  const int64_t size = tess_dtype_size(entry->dtype);
  if (tess_entry_check(entry) == TESS_OK &&
      read_bytes(file, entry, start * size, (start + count) * size, values) == TESS_OK) {
    return TESS_OK;
  }
  return tess_fail_within("cannot read %s", file->path);
}
