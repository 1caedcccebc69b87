/* A tile's way from the file to memory: read, verify, convert. */
#include "io/reading.h"

#include <fcntl.h>
#include <string.h>

#include "io/damage.h"
#include "io/disk.h"

/* So that the disk fills the cache while the host hashes and moves. */
enum { PORTIONS_AHEAD = 8 };

/* With more, all the staged reads would end together, and the disk would idle during their moves.
 */
enum { MOST_READERS = 4 };

static tess_access access_to(const tess_file *file, const tess_entry *entry, tess_run run) {
  return (tess_access){file->descriptor, file->uncached, tess_run_bytes(entry, run),
                       entry->offset + run.tile * TESS_TILE_BYTES};
}

static tess_status read_unchecked(tess_file *file, const tess_entry *entry, tess_run run,
                                  char *values) {
  if (file->format->read) {
    return file->format->read(file, entry, tess_run_stretch(entry, run), values);
  }
  const tess_access access = access_to(file, entry, run);
  return tess_disk_fetch(&access, values);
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

/* Of values whose read gave `status`. */
static tess_status check_read(tess_file *file, const tess_entry *entry, tess_run run, char *values,
                              tess_status status) {
  const int64_t bytes = tess_run_bytes(entry, run);
  report_progress(file, bytes);
  if (status != TESS_OK) {
    memset(values, 0, bytes);
    return tess_fail_within("\"%s\"", entry->name);
  }
  const uint64_t *checks = file->listing.checks;
  if (!checks && entry->dtype == TESS_BOOL) tidy_bools(values, bytes);
  if (!checks || checks[entry->first_tile + run.tile] == tess_check_word(values, bytes)) {
    return TESS_OK;
  }
  const tess_damage damage = tess_damage_of(entry, run);
  return tess_fail(TESS_ERROR_DAMAGED, "a check word fails: %s", tess_damage_text(&damage).text);
}

/* The run is read at once. If that fails where damage is being listed, each tile is tried alone. A
 * format that does its own reading has no check words, and no tiles to tell apart. */
tess_status tess_file_read_run(tess_file *file, const tess_entry *entry, tess_run run, char *values,
                               int64_t *damaged) {
  const int64_t step = file->format->read ? run.tile_count : 1;
  const tess_status whole = read_unchecked(file, entry, run, values);
  const bool retries = whole != TESS_OK && damaged && step < run.tile_count;
  for (int64_t i = 0; i < run.tile_count; i += step) {
    const tess_run part = {run.tile + i, step};
    char *place = values + i * TESS_TILE_BYTES;
    const tess_status read = retries ? read_unchecked(file, entry, part, place) : whole;
    const tess_status status = check_read(file, entry, part, place, read);
    if (status == TESS_OK) continue;
    if (!damaged || status == TESS_ERROR_UNSUPPORTED) return status;
    for (int64_t k = 0; k < step; k++) damaged[entry->first_tile + part.tile + k] = true;
  }
  return TESS_OK;
}

static void convert_tile(const tess_file *file, const tess_portion *portion, int64_t tile,
                         char *values) {
  const tess_stretch stretch = tess_run_stretch(portion->entry, (tess_run){tile, 1});
  const int64_t before = stretch.start - tess_run_stretch(portion->entry, portion->run).start;
  const tess_convert convert = {.from = portion->entry->dtype,
                                .to = portion->dtype,
                                .shape = TESS_SHAPE(stretch.count),
                                .result = portion->data + before * tess_dtype_size(portion->dtype),
                                .source = {values, {1}}};
  file->handle.context->device->host_kernels->convert(NULL, &convert);
}

static void expect(const tess_file *file, const tess_portion *portion) {
  const tess_access access = access_to(file, portion->entry, portion->run);
  if (file->format->read || tess_access_bypasses(&access)) return;
  posix_fadvise(file->descriptor, access.offset, access.bytes, POSIX_FADV_WILLNEED);
}

static tess_status read_portion(void *owner, tess_lane lane, int64_t index, char *bounce) {
  const tess_reading *reading = owner;
  tess_file *file = reading->file;
  const tess_portions *portions = &reading->lanes[lane];
  const tess_portion *portion = &portions->items[index];
  const tess_entry *entry = portion->entry;
  if (index + PORTIONS_AHEAD < portions->count) expect(file, portion + PORTIONS_AHEAD);
  if (portion->data && portion->dtype == entry->dtype) {
    return tess_file_read_run(file, entry, portion->run, portion->data, reading->damaged);
  }
  for (int64_t tile = portion->run.tile; tile < portion->run.tile + portion->run.tile_count;
       tile++) {
    TESS_TRY(tess_file_read_run(file, entry, (tess_run){tile, 1}, bounce, reading->damaged));
    if (portion->data) convert_tile(file, portion, tile, bounce);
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
  return tess_crew_start(*crew, (int)tess_clamp(others, 0, MOST_READERS));
}
