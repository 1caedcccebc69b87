/* A tile's way from memory, or from another file, to the disk. */
#include "io/writing.h"

#include "io/reading.h"

static tess_status encode_tile(tess_writing *writing, const tess_entry *entry, int64_t tile,
                               const char *data) {
  const tess_run run = {tile, 1};
  TESS_AUTO_FREE char *encoded = NULL;
  TESS_TRY(tess_crew_scratch(2 * tess_run_bytes(entry, run), &encoded));
  const int64_t offset = writing->outline->head_bytes + writing->encoded_bytes;
  const int64_t bytes =
      writing->format->encode(entry->dtype, data, tess_run_stretch(entry, run).count, encoded);
  writing->encoded_bytes += bytes;
  TESS_TRY(tess_check_size_limit(offset + bytes));
  return tess_disk_write(writing->draft->descriptor, encoded, bytes, offset);
}

static tess_status read_source(const tess_writing *writing, const tess_portion *portion,
                               char **values) {
  TESS_TRY(tess_crew_scratch(tess_run_bytes(portion->entry, portion->run), values));
  tess_file *source = writing->source;
  const tess_entry *entry = &source->listing.entries[portion->entry->origin];
  if (tess_file_read_run(source, entry, portion->run, *values, NULL) == TESS_OK) return TESS_OK;
  return tess_fail_within("cannot read %s", source->path);
}

tess_status tess_portion_convert(const tess_portion *portion, int64_t count,
                                 const tess_kernels *kernels, char **converted) {
  *converted = NULL;
  if (portion->dtype == portion->entry->dtype) return TESS_OK;
  TESS_TRY(tess_crew_scratch(count * tess_dtype_size(portion->entry->dtype), converted));
  kernels->convert(NULL, &(tess_convert){.from = portion->dtype,
                                         .to = portion->entry->dtype,
                                         .shape = TESS_SHAPE(count),
                                         .result = *converted,
                                         .source = {portion->data, {1}}});
  return TESS_OK;
}

/* A portion is written while hashing has it in cache. */
static tess_status write_portion(tess_writing *writing, const tess_portion *portion, bool writes,
                                 char *bounce) {
  const tess_entry *entry = portion->entry;
  const tess_run run = portion->run;
  const tess_access access = {writing->draft->descriptor, writing->draft->uncached,
                              tess_run_bytes(entry, run),
                              entry->offset + run.tile * TESS_TILE_BYTES};
  const int64_t count = tess_run_stretch(entry, run).count;
  TESS_AUTO_FREE char *scratch = NULL;
  TESS_TRY(portion->data ? tess_portion_convert(portion, count, writing->host_kernels, &scratch)
                         : read_source(writing, portion, &scratch));
  const char *values = scratch ? scratch : portion->data;
  for (int64_t tile = run.tile; tile < run.tile + run.tile_count; tile++) {
    const char *data = values + (tile - run.tile) * TESS_TILE_BYTES;
    if (writing->checks) {
      writing->checks[entry->first_tile + tile] =
          tess_check_word(data, tess_run_bytes(entry, (tess_run){tile, 1}));
    }
    if (writing->format->encode) TESS_TRY(encode_tile(writing, entry, tile, data));
  }
  return writes && !writing->format->encode ? tess_disk_store(&access, bounce, values) : TESS_OK;
}

static tess_status flush(const tess_writing *writing) {
  const tess_outline *outline = writing->outline;
  if (outline->head) {
    TESS_TRY(tess_disk_write(writing->draft->descriptor, outline->head, outline->head_bytes, 0));
  }
  return tess_draft_flush(writing->draft);
}

static tess_status work(void *owner, tess_lane lane, int64_t index, char *bounce) {
  tess_writing *writing = owner;
  if (lane == TESS_LANE_FLUSH) return flush(writing);
  const bool writes = lane == TESS_LANE_OWN || !writing->hashes_staged;
  return write_portion(writing, &writing->lanes[lane].items[index], writes, bounce);
}

/* A format's own reads may call HDF5, and encoded tiles follow each other. Writes through the cache
 * do not wait for the disk, and would only take turns at the file's lock. */
static int threads_for(const tess_writing *writing) {
  if ((writing->source && writing->source->format->read) || writing->hashes_staged) return 0;
  if (writing->format->encode || writing->draft->uncached < 0) return 1;
  const int64_t count =
      writing->lanes[TESS_LANE_OWN].count + writing->lanes[TESS_LANE_STAGED].count;
  return (int)tess_clamp(count, 1, TESS_MOST_THREADS);
}

tess_status tess_writing_start(tess_writing *writing, tess_crew **crew) {
  *crew = tess_crew_create(work, writing);
  tess_crew_offer(*crew, TESS_LANE_OWN, writing->lanes[TESS_LANE_OWN].count);
  return tess_crew_start(*crew, threads_for(writing));
}
