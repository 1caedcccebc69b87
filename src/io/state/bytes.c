/* Between the caller's variables of bytes and the blocks that stand for them. */
#include "io/state/bytes.h"

#include <inttypes.h>

#include "core/shape.h"

/* A save of the same memory and length keeps what the last one united and scheduled. */
static void point_at(tess_state *state, tess_local_blocks *local, void *data, int64_t length) {
  if (length == local->shape.dims[0] && (length == 0 || data == local->blocks.items->tile.data)) {
    return;
  }
  const tess_shape shape = TESS_SHAPE(length);
  local->shape = shape;
  local->boxes.count = local->blocks.count = 0;
  tess_local_blocks_add(state, local,
                        &(tess_block){.dtype = TESS_U8, .shape = shape, .data = data});
}

tess_status tess_bytes_read_variables(tess_state *state) {
  const tess_block_set *set = tess_state_blocks(state);
  for (int64_t i = 0; i < set->names.count; i++) {
    tess_local_blocks *local = &set->names.items[i];
    if (!local->variable) continue;
    const tess_bytes bytes = *local->variable;
    if (bytes.length < 0 || (bytes.length > 0 && !bytes.data) ||
        tess_shape_check(TESS_SHAPE(bytes.length)) != TESS_OK) {
      return tess_fail(TESS_ERROR_ARGUMENT, "the bytes \"%s\" have a length of %" PRId64 "%s",
                       local->name, bytes.length, bytes.data ? "" : ", and their data is NULL");
    }
    point_at(state, local, (void *)bytes.data, bytes.length);
  }
  return TESS_OK;
}

static bool has_replicas(const tess_block_entry *entry) {
  return entry->is_bytes && entry->map->list->most_replicas > 1;
}

/* The holders agree exactly if their least checksum is the complement of their least complement. */
tess_status tess_bytes_check_replicas(tess_comm *comm, const tess_block_entries *entries) {
  TESS_AUTO_FREE int64_t *least = NULL;
  int64_t count = 0;
  for (int64_t i = 0; i < entries->count; i++) {
    const tess_block_entry *entry = &entries->items[i];
    if (!has_replicas(entry)) continue;
    const bool holds = entry->block_count > 0;
    const int64_t checksum =
        holds ? (int64_t)tess_checksum(entry->blocks->tile.data, entry->shape.dims[0]) : 0;
    *TESS_PUSH(least, count) = holds ? checksum : INT64_MAX;
    *TESS_PUSH(least, count) = holds ? ~checksum : INT64_MAX;
  }
  if (!least) return TESS_OK;
  tess_comm_all_reduce(comm, least, count, TESS_MIN);
  for (int64_t i = 0, at = 0; at < count; i++) {
    if (!has_replicas(&entries->items[i])) continue;
    if (least[at] != ~least[at + 1]) {
      return tess_fail(TESS_ERROR_ARGUMENT,
                       "the ranks have different bytes for \"%s\": add them on one rank, or under "
                       "a name for each",
                       entries->items[i].name);
    }
    at += 2;
  }
  return TESS_OK;
}

/* The length is the file's, so having no room for it is an error that the program can go on from.
 */
tess_status tess_bytes_make_room(tess_state *state, tess_local_blocks *local, int64_t length) {
  local->incoming = malloc((size_t)tess_most(length, 1));
  if (!local->incoming) {
    return tess_fail(TESS_ERROR_MEMORY, "out of host memory for the %" PRId64 " bytes of \"%s\"",
                     length, local->name);
  }
  point_at(state, local, local->incoming, length);
  return TESS_OK;
}

void tess_bytes_assign(tess_state *state, const char *name) {
  tess_local_blocks *local = (tess_local_blocks *)tess_block_set_find(state->blocks, name);
  if (!local) return;
  free(local->restored);
  local->restored = TESS_TAKE(local->incoming);
  *local->variable = (tess_bytes){local->restored, local->shape.dims[0]};
}

void tess_bytes_discard(tess_state *const *state) {
  const tess_block_set *set = (*state)->blocks;
  for (int64_t i = 0; set && i < set->names.count; i++) {
    free(TESS_TAKE(set->names.items[i].incoming));
  }
}
