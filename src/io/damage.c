/* Finding the damaged ranges of a file, and putting them into words. */
#include "io/damage.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/shape.h"
#include "io/findings.h"
#include "io/reading.h"

tess_damage tess_damage_of(const tess_entry *entry, tess_run run) {
  const tess_stretch stretch = tess_run_stretch(entry, run);
  return (tess_damage){entry->name, entry->shape, stretch.start, stretch.start + stretch.count};
}

static tess_shape index_of(tess_shape shape, int64_t position) {
  tess_shape index = shape;
  for (int axis = shape.ndim - 1; axis >= 0; axis--) {
    index.dims[axis] = position % shape.dims[axis];
    position /= shape.dims[axis];
  }
  return index;
}

tess_damage_words tess_damage_text(const tess_damage *damage) {
  tess_damage_words words;
  if (!damage->name) {
    snprintf(words.text, sizeof words.text,
             "bytes %" PRId64 " to %" PRId64
             ", which only other HDF5 readers use, are damaged or edited",
             damage->start, damage->stop - 1);
  } else if (damage->shape.ndim == 0) {
    snprintf(words.text, sizeof words.text, "\"%.1024s\" is damaged", damage->name);
  } else {
    snprintf(words.text, sizeof words.text, "\"%.1024s\" is damaged between %s and %s",
             damage->name, tess_shape_text(index_of(damage->shape, damage->start)).text,
             tess_shape_text(index_of(damage->shape, damage->stop - 1)).text);
  }
  return words;
}

void tess_damage_share(const tess_file *file, int64_t *damaged, tess_damage_handler handler,
                       void *argument) {
  const tess_listing *listing = &file->listing;
  tess_comm_all_reduce(file->comm, damaged, listing->tile_count, TESS_MAX);
  for (int64_t i = 0; i < listing->count; i++) {
    const tess_entry *entry = &listing->entries[i];
    const int64_t tiles = tess_entry_tiles(entry);
    for (int64_t tile = 0; tile < tiles; tile++) {
      const int64_t first = tile;
      while (tile < tiles && damaged[entry->first_tile + tile]) tile++;
      if (tile == first) continue;
      const tess_damage damage = tess_damage_of(entry, (tess_run){first, tile - first});
      handler(&damage, argument);
    }
  }
}

typedef struct verdict {
  tess_findings findings;
  tess_damage_handler handler;
  void *argument;
} verdict;

static void note_damage(const tess_damage *damage, void *argument) {
  verdict *so_far = argument;
  tess_findings_add(&so_far->findings, "%s", tess_damage_text(damage).text);
  if (so_far->handler) so_far->handler(damage, so_far->argument);
}

/* Each rank takes one stretch of the file's tiles. */
static tess_status read_share(tess_file *file, int64_t *damaged) {
  const tess_listing *listing = &file->listing;
  const int64_t start = tess_deal(listing->tile_count, file->comm->rank_count, file->comm->rank);
  const int64_t stop = tess_deal(listing->tile_count, file->comm->rank_count, file->comm->rank + 1);
  TESS_AUTO_FREE tess_portion *portions = NULL;
  int64_t count = 0;
  for (const tess_entry *entry = listing->entries; entry < listing->entries + listing->count;
       entry++) {
    const int64_t last = tess_least(stop - entry->first_tile, tess_entry_tiles(entry));
    for (int64_t tile = tess_most(start - entry->first_tile, 0); tile < last;
         tile += TESS_PORTION_TILES) {
      *TESS_PUSH(portions, count) = (tess_portion){
          .entry = entry, .run = {tile, tess_least(last - tile, TESS_PORTION_TILES)}};
    }
  }
  tess_reading reading = {file, damaged, .lanes[TESS_LANE_OWN] = {portions, count}};
  TESS_AUTO(tess_crew) crew = NULL;
  TESS_TRY(tess_reading_start(&reading, &crew));
  return tess_crew_finish(crew);
}

tess_status tess_file_verify(tess_file *file, tess_damage_handler on_damage, void *argument) {
  if (!file) return tess_passed_null();
  TESS_ENTER(file->handle.context);
  TESS_AUTO_FREE int64_t *damaged = TESS_NEW(int64_t, file->listing.tile_count);
  tess_stretch outside = {0};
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
  tess_damage_share(file, damaged, note_damage, &result);
  if (tess_findings_status(&result.findings, TESS_ERROR_DAMAGED) == TESS_OK) return TESS_OK;
  return tess_fail_within("%s", file->path);
}
