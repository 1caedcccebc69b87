/* A chunk's way from the file to memory: read, and verify. */
#include "io/formats/reading.h"

#include <fcntl.h>
#include <string.h>

#include "io/formats/damage.h"
#include "io/storage/disk.h"

/* So that the disk fills the cache while the host hashes and moves. */
enum { REQUESTS_AHEAD = 8 };

/* With more, all the staged reads would end together, and the disk would idle during their moves.
 * The pool's other threads meanwhile verify what they have read. */
enum { READS_AT_ONCE = 4 };

static tess_access access_to(const tess_file *file, const tess_entry *entry, tess_run run) {
  return (tess_access){file->descriptor, file->uncached, tess_run_bytes(entry, run),
                       entry->offset + run.chunk * TESS_CHUNK_BYTES};
}

static tess_status read_unchecked(tess_file *file, const tess_entry *entry, tess_run run,
                                  char *values) {
  if (file->scattered) return file->scattered->read(file->scattered, entry, run, values);
  if (file->format->read) {
    return file->format->read(file, entry, tess_run_range(entry, run), values);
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
  const uint64_t *checks = file->manifest.checks;
  if (!checks && entry->dtype == TESS_BOOL) tidy_bools(values, bytes);
  if (!checks || checks[entry->first_chunk + run.chunk] == tess_checksum(values, bytes)) {
    return TESS_OK;
  }
  const tess_damage damage = tess_damage_of(entry, run);
  return tess_fail(TESS_ERROR_DAMAGED, "a checksum fails: %s", tess_damage_text(&damage).text);
}

/* The run was read at once, which gave `whole`. If that failed where damage is being listed, each
 * chunk is tried alone. A format that does its own reading has no chunks to tell apart. */
static tess_status check_run(tess_file *file, const tess_request *request, tess_status whole,
                             int64_t *damaged) {
  const tess_entry *entry = request->entry;
  const tess_run run = request->run;
  if (file->scattered && !file->scattered->is_verified) damaged = NULL; /* a copy may be sound */
  const int64_t step = file->format->read ? run.chunk_count : 1;
  const bool retries = whole != TESS_OK && damaged && step < run.chunk_count;
  for (int64_t i = 0; i < run.chunk_count; i += step) {
    const tess_run part = {run.chunk + i, step};
    char *place = request->data + i * TESS_CHUNK_BYTES;
    const tess_status read = retries ? read_unchecked(file, entry, part, place) : whole;
    const tess_status status = check_read(file, entry, part, place, read);
    if (status == TESS_OK) continue;
    if (!damaged || status == TESS_ERROR_UNSUPPORTED) return status;
    const tess_run lost =
        file->format->check_entry ? (tess_run){0, tess_entry_chunks(entry)} : part;
    for (int64_t k = 0; k < lost.chunk_count; k++)
      damaged[entry->first_chunk + lost.chunk + k] = true;
  }
  return TESS_OK;
}

tess_status tess_file_read_run(tess_file *file, const tess_entry *entry, tess_run run, char *values,
                               int64_t *damaged) {
  const tess_status whole = read_unchecked(file, entry, run, values);
  return check_run(file, &(tess_request){entry, run, values}, whole, damaged);
}

static void expect(const tess_file *file, const tess_request *request) {
  const tess_access access = access_to(file, request->entry, request->run);
  if (file->scattered || file->format->read || tess_access_bypasses(&access)) return;
  posix_fadvise(file->descriptor, access.offset, access.bytes, POSIX_FADV_WILLNEED);
}

static tess_status read_request(void *owner, tess_lane lane, int64_t index, char *bounce) {
  const tess_reading *reading = owner;
  tess_file *file = reading->file;
  const tess_requests *requests = &reading->lanes[lane];
  const tess_request *request = &requests->items[index];
  const tess_entry *entry = request->entry;
  if (index + REQUESTS_AHEAD < requests->count) expect(file, request + REQUESTS_AHEAD);
  if (request->data) {
    const tess_status whole = read_unchecked(file, entry, request->run, request->data);
    /* Nothing reads ahead past the cache, so the disk would idle while the run is hashed. */
    const tess_access access = access_to(file, entry, request->run);
    if (tess_access_bypasses(&access)) tess_thread_pool_pass_turn();
    return check_run(file, request, whole, reading->damaged);
  }
  for (int64_t chunk = request->run.chunk; chunk < request->run.chunk + request->run.chunk_count;
       chunk++) {
    TESS_TRY(tess_file_read_run(file, entry, (tess_run){chunk, 1}, bounce, reading->damaged));
  }
  return TESS_OK;
}

/* A format's own reads may call HDF5, and so stay in the caller's thread. */
tess_status tess_reading_start(tess_reading *reading, tess_thread_pool **pool) {
  const int64_t own = reading->lanes[TESS_LANE_OWN].count;
  const int64_t others = own + reading->lanes[TESS_LANE_STAGED].count - 1;
  *pool = tess_thread_pool_create(read_request, reading);
  tess_thread_pool_offer(*pool, TESS_LANE_OWN, own);
  if (reading->file->format->read) return TESS_OK;
  tess_thread_pool_limit_turns(*pool, READS_AT_ONCE);
  const int most = reading->file->uncached >= 0 ? TESS_MOST_THREADS : READS_AT_ONCE;
  return tess_thread_pool_start(*pool, (int)tess_clamp(others, 0, most));
}
