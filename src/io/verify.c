/* Verifying a file: each rank reads a share of its chunks, and all learn which are damaged. */
#include "core/text.h"
#include "io/formats/damage.h"
#include "io/formats/reading.h"

#include "runtime/group.h"

typedef struct verdict {
  tess_error_list errors;
  tess_damage_handler handler;
  void *argument;
} verdict;

static void note_damage(const tess_damage *damage, void *argument) {
  verdict *so_far = argument;
  tess_error_list_add(&so_far->errors, "%s", tess_damage_text(damage).text);
  if (so_far->handler) so_far->handler(damage, so_far->argument);
}

static tess_requests list_readable(const tess_file *file) {
  tess_requests requests = {0};
  for (int64_t i = 0; i < file->manifest.count; i++) {
    const tess_entry *entry = &file->manifest.entries[i];
    for (int64_t chunk = 0; chunk < tess_entry_chunks(entry); chunk++) {
      if (tess_file_readers(file, entry)[chunk] != file->comm->rank) continue;
      *TESS_PUSH(requests.items, requests.count) = (tess_request){entry, {chunk, 1}};
    }
  }
  return requests;
}

/* Each rank takes one range of the file's chunks. */
static tess_requests list_range(const tess_file *file) {
  const tess_manifest *manifest = &file->manifest;
  const int64_t start =
      tess_split_start(manifest->chunk_count, file->comm->rank_count, file->comm->rank);
  const int64_t stop =
      tess_split_start(manifest->chunk_count, file->comm->rank_count, file->comm->rank + 1);
  tess_request *requests = NULL;
  int64_t count = 0;
  for (int64_t i = 0; i < manifest->count; i++) {
    const tess_entry *entry = &manifest->entries[i];
    const int64_t last = tess_least(stop - entry->first_chunk, tess_entry_chunks(entry));
    for (int64_t chunk = tess_most(start - entry->first_chunk, 0); chunk < last;
         chunk += TESS_REQUEST_CHUNKS) {
      *TESS_PUSH(requests, count) = (tess_request){
          .entry = entry, .run = {chunk, tess_least(last - chunk, TESS_REQUEST_CHUNKS)}};
    }
  }
  return (tess_requests){requests, count};
}

static tess_status read_share(tess_file *file, int64_t *damaged) {
  const tess_requests share = file->scattered ? list_readable(file) : list_range(file);
  TESS_AUTO_FREE tess_request *requests = share.items;
  tess_reading reading = {file, damaged, .lanes[TESS_LANE_OWN] = {requests, share.count}};
  TESS_AUTO(tess_thread_pool) pool = NULL;
  TESS_TRY(tess_reading_start(&reading, &pool));
  return tess_thread_pool_finish(pool);
}

static bool has_something_to_check(const tess_file *file) {
  for (int64_t i = 0; i < file->manifest.count; i++) {
    if (!file->manifest.entries[i].obstacle) return true;
  }
  return file->format->has_records;
}

static tess_status verify(tess_file *file, tess_damage_handler on_damage, void *argument) {
  if (file->comm->rank == 0 && !has_something_to_check(file)) {
    tess_warn("nothing was checked in %s, which has no entry that can be read", file->path);
  }
  TESS_AUTO_FREE int64_t *damaged = TESS_NEW(int64_t, file->manifest.chunk_count);
  tess_flat_range outside = {0};
  tess_status mine = read_share(file, damaged);
  if (mine == TESS_OK && file->comm->rank == 0 && file->format->verify) {
    mine = file->format->verify(file, &outside);
  }
  if (tess_comm_agree(file->comm, mine) != TESS_OK) {
    return tess_fail_within("cannot verify %s", file->path);
  }
  tess_comm_broadcast(file->comm, &outside, sizeof outside, 0);
  verdict result = {.handler = on_damage, .argument = argument};
  if (outside.count > 0) {
    note_damage(&(tess_damage){.start = outside.start, .stop = outside.start + outside.count},
                &result);
  }
  const size_t before = result.errors.length;
  tess_damage_share(file, damaged, note_damage, &result);
  if (outside.count > 0 && result.errors.length == before) {
    tess_error_list_add(&result.errors, "its values are intact");
  }
  if (tess_error_list_status(&result.errors, TESS_ERROR_DAMAGED) == TESS_OK) return TESS_OK;
  return tess_fail_within("%s", file->path);
}

tess_status tess_file_verify(tess_file *file, tess_damage_handler on_damage, void *argument) {
  if (!file) return tess_passed_null();
  if (file->is_local) return verify(file, on_damage, argument);
  TESS_ENTER(file->handle.context);
  TESS_TRY(tess_scope_run_on_all(file->handle.context));
  return verify(file, on_damage, argument);
}
