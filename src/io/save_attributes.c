/* Which attributes a save writes, and which it has to drop. */
#include "io/save_attributes.h"

#include "core/text.h"
#include "io/formats/file.h"
#include "io/manifest/dimensions.h"

static void keep_or_list(tess_saving *saving, const tess_attribute *attribute,
                         tess_error_list *losses) {
  const tess_file_format *format = saving->choices.format;
  if (attribute->obstacle) {
    tess_error_list_add(losses, TESS_ATTRIBUTE_WORDS ", which %s", attribute->name,
                        attribute->owner, attribute->obstacle);
  } else if (format->holds_attribute && format->holds_attribute(attribute)) {
    tess_attributes_append(&saving->manifest.attributes, attribute);
  } else if (strcmp(attribute->name, TESS_AXES_ATTRIBUTE) == 0) {
    tess_error_list_add(losses, "the names of the axes of \"/%s\"", attribute->owner);
  } else {
    tess_error_list_add(losses, TESS_ATTRIBUTE_WORDS, attribute->name, attribute->owner);
  }
}

/* The place in the lists at which some rank first differs from the first rank. */
static int64_t first_difference(tess_comm *comm, const tess_attributes *list) {
  int64_t first_count = list->count;
  tess_comm_broadcast(comm, &first_count, sizeof first_count, 0);
  TESS_AUTO_FREE uint64_t *hashes = TESS_NEW(uint64_t, first_count);
  for (int64_t i = 0; comm->rank == 0 && i < first_count; i++) {
    hashes[i] = tess_attribute_hash(list->items[i], 0);
  }
  tess_comm_broadcast(comm, hashes, first_count * (int64_t)sizeof *hashes, 0);
  int64_t place = 0;
  while (place < tess_least(list->count, first_count) &&
         tess_attribute_hash(list->items[place], 0) == hashes[place]) {
    place++;
  }
  tess_comm_all_reduce(comm, &place, 1, TESS_MIN);
  return place;
}

/* The lists are sorted, so of the ranks' attributes at that place, the one that sorts first is
 * surely not alike on all. */
static tess_status name_difference(tess_comm *comm, const tess_attributes *list) {
  const int64_t place = first_difference(comm, list);
  typedef struct candidate {
    char owner[TESS_MAX_NAME_BYTES + 1], name[TESS_MAX_NAME_BYTES + 1];
  } candidate;
  candidate mine = {0};
  if (place < list->count) {
    stpcpy(mine.owner, list->items[place]->owner);
    stpcpy(mine.name, list->items[place]->name);
  }
  TESS_AUTO_FREE candidate *all = TESS_NEW(candidate, comm->rank_count);
  tess_comm_all_gather(comm, &mine, all, sizeof mine);
  const candidate *least = all;
  for (const candidate *next = all; next < all + comm->rank_count; next++) {
    const int order = strcmp(next->owner, least->owner) ?: strcmp(next->name, least->name);
    if (*next->name && (!*least->name || order < 0)) least = next;
  }
  if (strcmp(least->name, TESS_AXES_ATTRIBUTE) == 0) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "the ranks differ in the names of the axes of \"/%s\": every rank must set "
                     "them, and to the same names",
                     least->owner);
  }
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the ranks differ in " TESS_ATTRIBUTE_WORDS
                   ": every rank must set it, and to the same value",
                   least->name, least->owner);
}

/* `described` is the manifest with all the state's attributes. Every rank finds the same. */
static tess_status check_fit(const tess_manifest *described) {
  tess_error_list errors = {0};
  const tess_attributes *list = &described->attributes;
  for (int64_t i = 0; i < list->count; i++) {
    const char *owner = list->items[i]->owner;
    const char *name = list->items[i]->name;
    if (strcmp(name, TESS_AXES_ATTRIBUTE) == 0 && tess_manifest_find(described, owner) < 0) {
      tess_error_list_add(&errors, "axes are named for \"%s\", which is no array of the state",
                          owner);
    } else if (*owner && !tess_manifest_has(described, owner)) {
      tess_error_list_add(
          &errors, TESS_ATTRIBUTE_WORDS " belongs to no entry or group of the state", name, owner);
    }
  }
  __attribute__((cleanup(tess_dimensions_clear))) tess_dimensions dimensions = {0};
  tess_dimensions_find(described, &dimensions, &errors);
  return tess_error_list_status(&errors, TESS_ERROR_ARGUMENT);
}

tess_status tess_saving_take_attributes(tess_saving *saving, const tess_state *state) {
  const tess_attributes *list = &state->attributes;
  if (!tess_comm_alike(saving->comm, tess_attributes_hash(list, 0))) {
    return name_difference(saving->comm, list);
  }
  if (list->count == 0) return TESS_OK;
  tess_manifest described = saving->manifest;
  described.attributes = *list;
  TESS_TRY(check_fit(&described));
  if (saving->comm->rank != 0) return TESS_OK;
  tess_error_list losses = {0};
  for (int64_t i = 0; i < list->count; i++) keep_or_list(saving, list->items[i], &losses);
  if (losses.length > 0) {
    tess_warn("dropped in saving %s, whose format cannot hold them: %s", saving->path,
              tess_error_list_text(&losses));
  }
  return TESS_OK;
}

/* `group` is "", or ends in a slash. */
static int64_t count_beneath(const tess_manifest *manifest, const char *group) {
  if (!*group) return manifest->count;
  TESS_AUTO_FREE char *after = tess_format("%.*s0", (int)strlen(group) - 1, group); /* '/' + 1 */
  return tess_manifest_seek(manifest, after) - tess_manifest_seek(manifest, group);
}

/* A group that holds no entry goes with the nearest one above it that does, if that is copied
 * whole. */
static bool is_copied(const tess_saving *saving, const char *owner) {
  const tess_manifest *source = &saving->source->manifest;
  if (!*owner || tess_manifest_has(&saving->manifest, owner)) return true;
  if (!saving->options.names) return tess_manifest_find(source, owner) < 0;
  if (tess_manifest_has(source, owner)) return false;
  TESS_AUTO_FREE char *group = tess_format("%s/", owner);
  while (*group && count_beneath(source, group) == 0) {
    group[strlen(group) - 1] = '\0';
    group[tess_last_part(group) - group] = '\0';
  }
  return count_beneath(&saving->manifest, group) == count_beneath(source, group);
}

void tess_saving_copy_attributes(tess_saving *saving, tess_error_list *losses) {
  if (tess_file_load_attributes(saving->source) != TESS_OK) {
    tess_error_list_add(losses, "all its attributes (%s)", tess_last_error());
    return;
  }
  const tess_attributes *list = &saving->source->manifest.attributes;
  for (int64_t i = 0; i < list->count; i++) {
    if (is_copied(saving, list->items[i]->owner)) keep_or_list(saving, list->items[i], losses);
  }
}
