/* A tile's way from the file to memory: read, verify, convert. */
#include "io/reading.h"

#include <fcntl.h>
#include <string.h>

#include "io/damage.h"
#include "io/disk.h"

/* So that the disk fills the cache while the host hashes and moves. */
enum { PORTIONS_AHEAD = 16 };

static tess_access access_to(const tess_file *file, const tess_entry *entry, int64_t tile) {
  return (tess_access){file->descriptor, file->uncached, tess_run_bytes(entry, (tess_run){tile, 1}),
                       entry->offset + tile * TESS_TILE_BYTES};
}

static tess_status check_tile(const tess_file *file, const tess_entry *entry, tess_run run,
                              const char *values) {
  const uint64_t *checks = file->listing.checks;
  if (!checks ||
      checks[entry->first_tile + run.tile] == tess_check_word(values, tess_run_bytes(entry, run))) {
    return TESS_OK;
  }
  const tess_damage damage = tess_damage_of(entry, run);
  return tess_fail(TESS_ERROR_DAMAGED, "a check word fails: %s", tess_damage_text(&damage).text);
}

static void report_progress(tess_file *file, int64_t bytes) {
  if (!file->options.on_progress) return;
  pthread_mutex_lock(&file->progress_lock);
  file->options.on_progress(bytes, file->options.progress_argument);
  pthread_mutex_unlock(&file->progress_lock);
}

/* NumPy takes any byte but 0 for true, and saves it as it is. */
static void tidy_bools(char *values, int64_t count) {
  for (int64_t i = 0; i < count; i++) values[i] = (char)(values[i] != 0);
}

/* Takes what a read of the run into `values` gave. A run with check words is one tile. */
static tess_status accept(const tess_reading *reading, const tess_entry *entry, tess_run run,
                          char *values, tess_status status) {
  report_progress(reading->file, tess_run_bytes(entry, run));
  if (status == TESS_OK) {
    status = check_tile(reading->file, entry, run, values);
    if (entry->dtype == TESS_BOOL && !reading->file->listing.checks) {
      tidy_bools(values, tess_run_bytes(entry, run));
    }
  } else {
    memset(values, 0, tess_run_bytes(entry, run));
    tess_fail_within("\"%s\"", entry->name);
  }
  if (status == TESS_OK || status == TESS_ERROR_UNSUPPORTED || !reading->damaged) return status;
  for (int64_t i = 0; i < run.tile_count; i++) {
    reading->damaged[entry->first_tile + run.tile + i] = true;
  }
  return TESS_OK;
}

tess_status tess_file_read_run(tess_file *file, const tess_entry *entry, tess_run run, char *values,
                               int64_t *damaged) {
  const tess_reading reading = {file, damaged};
  if (file->format->read) {
    return accept(&reading, entry, run, values,
                  file->format->read(file, entry, tess_run_stretch(entry, run), values));
  }
  for (int64_t i = 0; i < run.tile_count; i++) {
    const tess_access access = access_to(file, entry, run.tile + i);
    char *tile = values + i * TESS_TILE_BYTES;
    TESS_TRY(accept(&reading, entry, (tess_run){run.tile + i, 1}, tile,
                    tess_disk_read(file->descriptor, tile, access.bytes, access.offset)));
  }
  return TESS_OK;
}

/* Leaves `*values` somewhere in the buffer. */
static tess_status fetch_tile(const tess_reading *reading, const tess_entry *entry, int64_t tile,
                              char *bounce, char **values) {
  tess_file *file = reading->file;
  const tess_run run = {tile, 1};
  *values = bounce;
  if (file->format->read) return tess_file_read_run(file, entry, run, bounce, reading->damaged);
  const tess_access access = access_to(file, entry, tile);
  const tess_status status = tess_disk_fetch(&access, bounce, values);
  return accept(reading, entry, run, *values, status);
}

/* The file's bytes need not be aligned for their dtype, which only a copy allows. */
static void deliver(const tess_file *file, const tess_portion *portion, int64_t tile, char *values,
                    char *bounce) {
  const tess_entry *entry = portion->entry;
  const tess_stretch stretch = tess_run_stretch(entry, (tess_run){tile, 1});
  const int64_t bytes = stretch.count * tess_dtype_size(entry->dtype);
  const int64_t before = stretch.start - tess_run_stretch(entry, portion->run).start;
  char *target = portion->data + before * tess_dtype_size(portion->dtype);
  if (portion->dtype == entry->dtype) {
    memcpy(target, values, bytes);
    return;
  }
  const tess_convert convert = {.from = entry->dtype,
                                .to = portion->dtype,
                                .shape = TESS_SHAPE(stretch.count),
                                .result = target,
                                .source = {memmove(bounce, values, bytes), {1}}};
  file->handle.context->device->host_kernels->convert(NULL, &convert);
}

static bool is_cached(const tess_file *file, const tess_portion *portion) {
  const tess_access first = access_to(file, portion->entry, portion->run.tile);
  return file->format->read || !tess_access_bypasses(&first);
}

static void expect(const tess_file *file, const tess_portion *portion) {
  if (file->format->read || !is_cached(file, portion)) return;
  posix_fadvise(file->descriptor, portion->entry->offset + portion->run.tile * TESS_TILE_BYTES,
                tess_run_bytes(portion->entry, portion->run), POSIX_FADV_WILLNEED);
}

static tess_status read_portion(void *owner, tess_lane lane, int64_t index, char *bounce) {
  const tess_reading *reading = owner;
  tess_file *file = reading->file;
  const tess_portions *portions = &reading->lanes[lane];
  const tess_portion *portion = &portions->items[index];
  const tess_entry *entry = portion->entry;
  if (index + PORTIONS_AHEAD < portions->count) expect(file, portion + PORTIONS_AHEAD);
  if (portion->data && portion->dtype == entry->dtype && is_cached(file, portion)) {
    return tess_file_read_run(file, entry, portion->run, portion->data, reading->damaged);
  }
  for (int64_t tile = portion->run.tile; tile < portion->run.tile + portion->run.tile_count;
       tile++) {
    char *values;
    TESS_TRY(fetch_tile(reading, entry, tile, bounce, &values));
    if (portion->data) deliver(file, portion, tile, values, bounce);
  }
  return TESS_OK;
}

/* A format's own reads may call HDF5, and so stay in the caller's thread. */
tess_status tess_reading_start(tess_reading *reading, tess_crew **crew) {
  const int64_t own = reading->lanes[TESS_LANE_OWN].count;
  const int64_t others = own + reading->lanes[TESS_LANE_STAGED].count - 1;
  *crew = tess_crew_create(read_portion, reading);
  tess_crew_offer(*crew, TESS_LANE_OWN, own);
  if (reading->file->format->read) return TESS_OK;
  return tess_crew_start(*crew, (int)tess_clamp(others, 0, TESS_MOST_THREADS));
}
