/* The calls that save: each turns a state, or an open file, into entries and sources. */
#include <inttypes.h>
#include <string.h>

#include "array/check.h"
#include "core/text.h"
#include "io/losses.h"
#include "io/saving.h"
#include "io/shards.h"
#include "io/state/views.h"

static tess_status start(tess_saving *saving, tess_entry_source *sources) {
  const bool sharded = saving->format->is_index;
  TESS_TRY((sharded ? tess_shards_save : tess_saving_start)(saving, sources));
  if (saving->ctx->rank == 0) tess_shards_warn_of_rival(saving->path);
  return TESS_OK;
}

static tess_status check_members(const tess_saving *saving, const tess_state *state) {
  if (saving->options.names) {
    return tess_fail(TESS_ERROR_ARGUMENT, "`names` is for tess_file_save: a state is saved whole");
  }
  for (int64_t i = 0; i < state->guard_count; i++) {
    TESS_TRY(state->guards[i].allows_save(state->guards[i].owner));
  }
  for (int64_t i = 0; i < state->count; i++) {
    const tess_member *member = &state->members[i];
    if (member->array && tess_array_await(member->array) != TESS_OK) {
      return tess_fail_within("\"%s\"", member->name);
    }
    if (member->kind == TESS_ENTRY_STRING && !memchr(member->value, 0, member->capacity)) {
      return tess_fail(TESS_ERROR_ARGUMENT, "the string \"%s\" has no NUL in %" PRId64 " bytes",
                       member->name, member->capacity);
    }
  }
  return TESS_OK;
}

/* A string's length shapes the file, so the first rank's values stand for all. */
static char *share_values(const tess_state *state, int64_t *starts) {
  tess_comm *comm = state->handle.context->comm;
  for (int64_t i = 0; i < state->count; i++) {
    const tess_member *member = &state->members[i];
    const bool string = member->kind == TESS_ENTRY_STRING;
    starts[i + 1] = starts[i] + (string ? (int64_t)strlen(member->value) + 1 : member->capacity);
  }
  tess_comm_broadcast(comm, starts, (state->count + 1) * (int64_t)sizeof *starts, 0);
  char *values = TESS_NEW(char, starts[state->count]);
  for (int64_t i = 0; comm->rank == 0 && i < state->count; i++) {
    const void *value = state->members[i].value;
    if (value) memcpy(values + starts[i], value, starts[i + 1] - starts[i]);
  }
  tess_comm_broadcast(comm, values, starts[state->count], 0);
  return values;
}

/* Sharing the buffer is enough, since whoever writes to the array next copies it first. But the
 * caller's own memory can change behind the library's back, and a GPU seldom has room for a copy.
 */
static tess_array *snapshot(const tess_saving *saving, tess_array *array) {
  const bool leaves_gpu =
      !tess_buffer_on_host(array->buffer) && saving->snapshot != TESS_MEMORY_DEVICE;
  const bool copies = saving->in_background && (array->wrapped || leaves_gpu);
  return copies ? tess_array_copy(array, saving->snapshot) : tess_array_alias(array);
}

static tess_entry entry_of(const tess_slot *slot, int64_t value_bytes) {
  const tess_member *member = slot->member;
  return (tess_entry){
      .name = tess_slot_name(slot, member->name),
      .sharding = member->array ? tess_sharding_describe(member->array->sharding) : NULL,
      .kind = member->kind,
      .dtype = member->dtype,
      .shape = member->kind == TESS_ENTRY_STRING ? TESS_SHAPE(value_bytes)
                                                 : tess_slot_shape_in_file(slot)};
}

static tess_status start_from_state(tess_saving *saving, tess_state *state) {
  if (tess_state_check_alike(state) != TESS_OK ||
      tess_comm_agree(saving->ctx->comm, check_members(saving, state)) != TESS_OK) {
    return tess_fail_within("cannot save %s", saving->path);
  }
  tess_views_warn_of_save(state, saving->path);
  TESS_AUTO_FREE tess_array **snapshots = TESS_NEW(tess_array *, state->count);
  for (int64_t i = 0; i < state->count; i++) {
    tess_array *array = state->members[i].array;
    if (!array) continue;
    tess_array_settle(array);
    snapshots[i] = snapshot(saving, array);
  }
  TESS_AUTO_FREE int64_t *starts = TESS_NEW(int64_t, state->count + 1);
  TESS_AUTO_FREE char *values = share_values(state, starts);
  int64_t count;
  TESS_AUTO_FREE tess_slot *slots = tess_state_slots(state, &count);
  tess_manifest *manifest = &saving->manifest;
  for (int64_t i = 0; i < count; i++) {
    const int64_t member = slots[i].member - state->members;
    tess_entry *entry = TESS_PUSH(manifest->entries, manifest->count);
    *entry = entry_of(&slots[i], starts[member + 1] - starts[member]);
    entry->origin = i;
  }
  TESS_TRY(tess_manifest_finish(manifest));

  tess_entry_source *sources = TESS_NEW(tess_entry_source, count);
  for (int64_t i = 0; i < count; i++) {
    const tess_entry *entry = &manifest->entries[i];
    const tess_slot *slot = &slots[entry->origin];
    const int64_t member = slot->member - state->members;
    const tess_shape shape = snapshots[member] ? slot->shape : entry->shape;
    sources[i] = (tess_entry_source){entry, tess_retain(snapshots[member]), shape, slot->holder};
    if (snapshots[member]) continue;
    sources[i].value = tess_duplicate(values + starts[member], tess_entry_bytes(entry), 1);
  }
  saving->state = state;
  return start(saving, sources);
}

static tess_saving *begin(tess_state *state, const char *path, const tess_save_options *options,
                          bool in_background) {
  if (state->saving) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "the state is still being saved to %s: call tess_save_wait first",
                       state->saving->path);
  }
  tess_context *ctx = state->handle.context;
  TESS_ENTER(ctx);
  TESS_AUTO(tess_saving) saving = tess_saving_create(ctx, path, options, in_background);
  if (!saving) return NULL;
  TESS_TRY_HANDLE(start_from_state(saving, state));
  return TESS_TAKE(saving);
}

tess_status tess_save(tess_state *state, const char *path, const tess_save_options *options) {
  if (!state) return tess_passed_null();
  TESS_ENTER(state->handle.context);
  TESS_TRY(TESS_CHECK_CALL(state->handle.context, .path = path));
  TESS_AUTO(tess_saving) saving = begin(state, path, options, false);
  return saving ? tess_saving_finish(saving) : tess_passed_null();
}

tess_status tess_save_begin(tess_state *state, const char *path, const tess_save_options *options) {
  if (!state) return tess_passed_null();
  TESS_ENTER(state->handle.context);
  TESS_TRY(TESS_CHECK_CALL(state->handle.context, .path = path));
  tess_saving *saving = begin(state, path, options, true);
  if (!saving) return tess_passed_null();
  state->saving = saving;
  return TESS_OK;
}

tess_status tess_save_poll(tess_state *state, bool *done) {
  if (!state) return tess_passed_null();
  TESS_ENTER(state->handle.context);
  const tess_status status = state->saving ? tess_saving_poll(state->saving) : TESS_OK;
  if (state->saving && state->saving->ended) tess_drop(TESS_TAKE(state->saving));
  if (done) *done = state->saving == NULL;
  if (!done && status == TESS_OK) {
    return tess_fail(TESS_ERROR_ARGUMENT, "tess_save_poll has nowhere to put `done`");
  }
  return status;
}

tess_status tess_save_wait(tess_state *state) {
  if (!state) return tess_passed_null();
  TESS_ENTER(state->handle.context);
  TESS_AUTO(tess_saving) saving = TESS_TAKE(state->saving);
  return saving ? tess_saving_finish(saving) : TESS_OK;
}

/* The names in a group G are those from "G/" up to "G0", since '0' follows '/'. */
static tess_status pick(const tess_manifest *source, const char *name, bool *picked) {
  TESS_AUTO_FREE char *first = tess_format("%s/", name);
  TESS_AUTO_FREE char *after = tess_format("%s0", name);
  const int64_t start = tess_manifest_seek(source, first);
  const int64_t stop = tess_manifest_seek(source, after);
  const int64_t itself = tess_manifest_find(source, name);
  for (int64_t i = start; i < stop; i++) picked[i] = true;
  if (itself >= 0) picked[itself] = true;
  if (itself >= 0 || start < stop) return TESS_OK;
  return tess_fail(TESS_ERROR_NOT_FOUND, "it has no \"%s\"", name);
}

static tess_status list_picked(const tess_manifest *source, const char *const *names,
                               tess_manifest *manifest) {
  TESS_AUTO_FREE bool *picked = TESS_NEW(bool, source->count);
  for (const char *const *name = names; name && *name; name++)
    TESS_TRY(pick(source, *name, picked));
  for (int64_t i = 0; i < source->count; i++) {
    if (names && !picked[i]) continue;
    TESS_TRY(tess_entry_check(&source->entries[i]));
    tess_manifest_copy(manifest, &source->entries[i])->origin = i;
  }
  return tess_manifest_finish(manifest);
}

static tess_status agree_on_entries(tess_saving *saving) {
  tess_comm *comm = saving->ctx->comm;
  const tess_manifest *source = &saving->source->manifest;
  TESS_TRY(tess_comm_agree(comm, list_picked(source, saving->options.names, &saving->manifest)));
  if (tess_comm_alike(comm, tess_manifest_digest(&saving->manifest))) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "the ranks ask for different entries");
}

tess_status tess_file_save(tess_file *file, const char *path, const tess_save_options *options) {
  if (!file) return tess_passed_null();
  TESS_ENTER(file->handle.context);
  TESS_AUTO(tess_saving) saving = tess_saving_create(file->handle.context, path, options, false);
  if (!saving) return tess_passed_null();
  tess_manifest *manifest = &saving->manifest;
  saving->source = file;
  if (agree_on_entries(saving) != TESS_OK)
    return tess_fail_within("cannot copy from %s", file->path);
  tess_error_list losses = {0};
  const tess_status mine = file->comm->rank == 0 ? tess_losses_check(saving, &losses) : TESS_OK;
  if (tess_comm_agree(file->comm, mine) != TESS_OK) return tess_fail_within("cannot save %s", path);
  tess_entry_source *sources = TESS_NEW(tess_entry_source, manifest->count);
  for (int64_t i = 0; i < manifest->count; i++) {
    sources[i] = (tess_entry_source){&manifest->entries[i], NULL, manifest->entries[i].shape, -1};
  }
  if (!manifest->note && file->manifest.note)
    manifest->note = tess_format("%s", file->manifest.note);
  TESS_TRY(start(saving, sources));
  TESS_TRY(tess_saving_finish(saving));
  if (losses.length > 0) {
    tess_warn("dropped in copying %s to %s: %s", file->path, path, tess_error_list_text(&losses));
  }
  return TESS_OK;
}
