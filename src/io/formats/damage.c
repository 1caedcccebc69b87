/* Finding the damaged ranges of a file, and putting them into message. */
#include "io/formats/damage.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/shape.h"

tess_damage tess_damage_of(const tess_entry *entry, tess_run run) {
  const tess_flat_range range = tess_run_range(entry, run);
  return (tess_damage){entry->name, entry->shape, range.start, range.start + range.count};
}

static tess_shape index_of(tess_shape shape, int64_t position) {
  tess_shape index = shape;
  for (int axis = shape.ndim - 1; axis >= 0; axis--) {
    index.dims[axis] = position % shape.dims[axis];
    position /= shape.dims[axis];
  }
  return index;
}

tess_damage_message tess_damage_text(const tess_damage *damage) {
  tess_damage_message message;
  if (!damage->name) {
    snprintf(message.text, sizeof message.text,
             "bytes %" PRId64 " to %" PRId64
             ", which only other HDF5 readers use, are damaged or edited",
             damage->start, damage->stop - 1);
  } else if (damage->shape.ndim == 0) {
    snprintf(message.text, sizeof message.text, "\"%.1024s\" is damaged", damage->name);
  } else {
    snprintf(message.text, sizeof message.text, "\"%.1024s\" is damaged between %s and %s",
             damage->name, tess_shape_text(index_of(damage->shape, damage->start)).text,
             tess_shape_text(index_of(damage->shape, damage->stop - 1)).text);
  }
  return message;
}

void tess_damage_share(const tess_file *file, int64_t *damaged, tess_damage_handler handler,
                       void *argument) {
  const tess_manifest *manifest = &file->manifest;
  tess_comm_all_reduce(file->comm, damaged, manifest->chunk_count, TESS_MAX);
  for (int64_t i = 0; i < manifest->count; i++) {
    const tess_entry *entry = &manifest->entries[i];
    const int64_t chunks = tess_entry_chunks(entry);
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
      const int64_t first = chunk;
      while (chunk < chunks && damaged[entry->first_chunk + chunk]) chunk++;
      if (chunk == first) continue;
      const tess_damage damage = tess_damage_of(entry, (tess_run){first, chunk - first});
      handler(&damage, argument);
    }
  }
}
