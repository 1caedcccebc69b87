/* The writer's queues, and its thread. */
#include "io/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>

#include "io/disk.h"
#include "io/file.h"

struct tess_writer {
  tess_writer_setup setup;
  char *scratch; /* a portion read from the source */
  char *encoded;
  int64_t end; /* of what has been encoded */

  pthread_t thread;
  bool has_thread;

  pthread_mutex_t lock; /* of all below */
  pthread_cond_t offered;
  int64_t ready[TESS_LANE_COUNT], done[TESS_LANE_COUNT];
  bool flush_due, stops;
  tess_status status;
  char *message;
};

tess_writer *tess_writer_create(const tess_writer_setup *setup) {
  tess_writer *writer = TESS_NEW(tess_writer, 1);
  writer->setup = *setup;
  if (setup->source) writer->scratch = tess_allocate(TESS_PORTION_TILES, TESS_TILE_BYTES);
  if (setup->format->encode) writer->encoded = tess_allocate(2, TESS_TILE_BYTES);
  writer->end = setup->outline->head_bytes;
  writer->ready[TESS_LANE_OWN] = setup->transfer->own_count;
  pthread_mutex_init(&writer->lock, NULL);
  pthread_cond_init(&writer->offered, NULL);
  return writer;
}

void tess_writer_free(tess_writer *writer) {
  tess_writer_stop_thread(writer);
  pthread_mutex_destroy(&writer->lock);
  pthread_cond_destroy(&writer->offered);
  free(writer->scratch);
  free(writer->encoded);
  free(writer->message);
  free(writer);
}

static tess_status write_tile(tess_writer *writer, const tess_entry *entry, int64_t tile,
                              const char *data) {
  const tess_writer_setup *setup = &writer->setup;
  const tess_run run = {tile, 1};
  if (!setup->format->encode) {
    return tess_disk_write(setup->draft->descriptor, data, tess_run_bytes(entry, run),
                           entry->offset + tile * TESS_TILE_BYTES);
  }
  const int64_t bytes = setup->format->encode(entry->dtype, data,
                                              tess_run_stretch(entry, run).count, writer->encoded);
  writer->end += bytes;
  return tess_disk_write(setup->draft->descriptor, writer->encoded, bytes, writer->end - bytes);
}

static tess_status read_source(tess_writer *writer, const tess_portion *portion) {
  tess_file *source = writer->setup.source;
  const tess_entry *entry = &source->listing.entries[portion->entry->origin];
  if (tess_file_read_run(source, entry, portion->run, writer->scratch, NULL) == TESS_OK) {
    return TESS_OK;
  }
  return tess_fail_within("cannot read %s", source->path);
}

/* Each tile is written while hashing has it in cache. The disk starts on it at once, so that the
 * fsync at the end finds little left; an error of that early start is the fsync's to report. */
static tess_status write_portion(tess_writer *writer, const tess_portion *portion, bool writes) {
  const tess_writer_setup *setup = &writer->setup;
  const tess_entry *entry = portion->entry;
  if (!portion->data) TESS_TRY(read_source(writer, portion));
  const char *first = portion->data ? portion->data : writer->scratch;
  for (int64_t i = 0; i < portion->run.tile_count; i++) {
    const int64_t tile = portion->run.tile + i;
    const char *data = first + i * TESS_TILE_BYTES;
    if (setup->checks) {
      setup->checks[entry->first_tile + tile] =
          tess_check_word(data, tess_run_bytes(entry, (tess_run){tile, 1}));
    }
    if (writes) TESS_TRY(write_tile(writer, entry, tile, data));
  }
  const int64_t bytes = tess_run_bytes(entry, portion->run);
  if (writes && !setup->format->encode && bytes >= TESS_TILE_BYTES / 4) {
    sync_file_range(setup->draft->descriptor, entry->offset + portion->run.tile * TESS_TILE_BYTES,
                    bytes, SYNC_FILE_RANGE_WRITE);
  }
  return TESS_OK;
}

static tess_status flush(const tess_writer_setup *setup) {
  const tess_outline *outline = setup->outline;
  if (outline->head) {
    TESS_TRY(tess_disk_write(setup->draft->descriptor, outline->head, outline->head_bytes, 0));
  }
  return tess_draft_flush(setup->draft);
}

/* The lane with work to do; TESS_LANE_COUNT for the flush; -1 for none. Under the lock. */
static int next_work(const tess_writer *writer) {
  for (int lane = 0; lane < TESS_LANE_COUNT; lane++) {
    if (writer->done[lane] < writer->ready[lane]) return lane;
  }
  return writer->flush_due ? TESS_LANE_COUNT : -1;
}

static tess_status do_work(tess_writer *writer, int lane) {
  const tess_writer_setup *setup = &writer->setup;
  if (lane == TESS_LANE_COUNT) return flush(setup);
  const int64_t next = writer->done[lane];
  if (lane == TESS_LANE_OWN) return write_portion(writer, &setup->transfer->own[next], true);
  return write_portion(writer, &setup->transfer->staged[next], !setup->hashes_staged);
}

/* Under the lock, which it lets go of meanwhile. Only the worker changes `done` and `status`. */
static void work_once(tess_writer *writer, int lane) {
  pthread_mutex_unlock(&writer->lock);
  const tess_status status = writer->status == TESS_OK ? do_work(writer, lane) : TESS_OK;
  pthread_mutex_lock(&writer->lock);
  if (status != TESS_OK) {
    writer->status = status;
    writer->message = tess_format("%s", tess_last_error());
  }
  if (lane == TESS_LANE_COUNT) {
    writer->flush_due = false;
  } else {
    writer->done[lane]++;
  }
}

void tess_writer_work(tess_writer *writer, tess_lane lane, int64_t count) {
  pthread_mutex_lock(&writer->lock);
  while (writer->done[lane] < tess_least(count, writer->ready[lane])) work_once(writer, (int)lane);
  pthread_mutex_unlock(&writer->lock);
}

void tess_writer_drain(tess_writer *writer) {
  pthread_mutex_lock(&writer->lock);
  while (next_work(writer) >= 0) work_once(writer, next_work(writer));
  pthread_mutex_unlock(&writer->lock);
}

static void *run_thread(void *argument) {
  tess_writer *writer = argument;
  pthread_mutex_lock(&writer->lock);
  while (!writer->stops) {
    if (next_work(writer) >= 0) {
      work_once(writer, next_work(writer));
    } else {
      pthread_cond_wait(&writer->offered, &writer->lock);
    }
  }
  pthread_mutex_unlock(&writer->lock);
  return NULL;
}

/* The program's signals are not the thread's to handle, but its own faults are. */
tess_status tess_writer_start_thread(tess_writer *writer) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  const int code = pthread_create(&writer->thread, NULL, run_thread, writer);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  writer->has_thread = code == 0;
  errno = code;
  return code == 0 ? TESS_OK : tess_fail_errno("cannot start a thread");
}

void tess_writer_stop_thread(tess_writer *writer) {
  if (!writer->has_thread) return;
  pthread_mutex_lock(&writer->lock);
  writer->stops = true;
  pthread_cond_signal(&writer->offered);
  pthread_mutex_unlock(&writer->lock);
  pthread_join(writer->thread, NULL);
  writer->has_thread = false;
}

void tess_writer_offer(tess_writer *writer, int64_t staged_count) {
  pthread_mutex_lock(&writer->lock);
  writer->ready[TESS_LANE_STAGED] = staged_count;
  pthread_cond_signal(&writer->offered);
  pthread_mutex_unlock(&writer->lock);
}

void tess_writer_offer_flush(tess_writer *writer) {
  pthread_mutex_lock(&writer->lock);
  writer->flush_due = true;
  pthread_cond_signal(&writer->offered);
  pthread_mutex_unlock(&writer->lock);
}

tess_writer_progress tess_writer_check(tess_writer *writer) {
  pthread_mutex_lock(&writer->lock);
  const tess_writer_progress progress = {
      {writer->done[0], writer->done[1]}, next_work(writer) < 0, writer->status};
  if (progress.status != TESS_OK) tess_fail(progress.status, "%s", writer->message);
  pthread_mutex_unlock(&writer->lock);
  return progress;
}
