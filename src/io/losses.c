/* A copy has the source's entries. The rest is what the source's format lists beside them, and what
 * only a checkpoint records. */
#include "io/losses.h"

#include <inttypes.h>
#include <string.h>

#include "io/formats/unnamed.h"

static void list_records(const tess_saving *saving, tess_error_list *losses) {
  const tess_manifest *source = &saving->source->manifest;
  const bool has_records = saving->choices.format->has_records;
  if (source->step != 0 && (!has_records || saving->manifest.step == 0)) {
    tess_error_list_add(losses, "the step, %" PRId64, source->step);
  }
  if (has_records) return;
  if (source->note) tess_error_list_add(losses, "the note");
  if (source->checks) tess_error_list_add(losses, "the checksums and the saved shardings");
  for (int64_t i = 0; i < saving->manifest.count; i++) {
    const tess_entry *entry = &saving->manifest.entries[i];
    if (entry->is_bytes) {
      tess_error_list_add(losses, "the type of the bytes \"%s\", which become an array of u8",
                          entry->name);
    }
    if (entry->kind != TESS_ENTRY_STRING || saving->choices.format->has_strings) continue;
    tess_error_list_add(losses, "the type of the string \"%s\", which becomes bytes", entry->name);
  }
}

/* These losses were asked for, and matter only if the source goes. */
static void list_left_out(const tess_saving *saving, tess_error_list *losses) {
  const tess_manifest *source = &saving->source->manifest;
  const bool unnamed = saving->choices.format->is_unnamed;
  for (int64_t i = 0; i < source->count; i++) {
    const tess_entry *entry = &source->entries[i];
    if (tess_manifest_find(&saving->manifest, entry->name) < 0) {
      tess_error_list_add(losses, "the entry \"%s\"", entry->name);
    } else if (unnamed && strcmp(entry->name, TESS_UNNAMED) != 0) {
      tess_error_list_add(losses, "the name \"%s\"", entry->name);
    }
  }
}

tess_status tess_losses_check(const tess_saving *saving, tess_error_list *losses) {
  tess_file *source = saving->source;
  if (source->format->list_extras) source->format->list_extras(source, losses);
  list_records(saving, losses);

  struct stat target;
  struct stat opened;
  if (source->scattered || stat(saving->path, &target) != 0) return TESS_OK;
  if (source->format->has_part && source->format->has_part(source, &target)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "it is a %s of %s: save the copy under another name",
                     source->format->is_index ? "shard" : "source", source->path);
  }
  if (fstat(source->descriptor, &opened) != 0) return tess_fail_errno("its source cannot be found");
  if (!tess_is_same_file(&target, &opened)) return TESS_OK;
  list_left_out(saving, losses);
  if (losses->length == 0) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "it is the file that is being copied, so save the copy under another name; "
                   "replacing it would lose %s",
                   tess_error_list_text(losses));
}
