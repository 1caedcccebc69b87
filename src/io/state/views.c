/* A warning is for what is almost surely a mistake. A copy, such as a cast, is meant as one unless
 * its base is a parameter; and a member that is itself a parameter is an array in its own right. */
#include "io/state/views.h"

#include "array/provenance.h"
#include "autograd/tape.h"
#include "core/text.h"
#include "io/manifest/error_list.h"

static bool is_parameter(const tess_array *array) {
  return array && array->node && !array->node->function;
}

/* NULL for a member that could not have been taken for its base. */
static const tess_provenance *provenance_to_check(const tess_member *member) {
  return member->array && !member->snapshot && !is_parameter(member->array)
             ? member->array->provenance
             : NULL;
}

/* A state that has both an array and a tess_detach of it wants the second as a snapshot. */
static bool is_stale(const tess_state *state, const tess_member *member) {
  tess_derivation derivation = TESS_DERIVED_BY_DETACH;
  for (const tess_provenance *link = provenance_to_check(member); link && link->base;
       link = link->base) {
    const tess_array *base = link->base->array;
    if (link->derivation > derivation) derivation = link->derivation;
    if (derivation == TESS_DERIVED_AS_COPY && !is_parameter(base)) continue;
    if (derivation == TESS_DERIVED_BY_DETACH && tess_state_holds(state, base)) return false;
    if (tess_provenance_base_has_changed(link)) return true;
  }
  return false;
}

/* Gives the names of the members that any rank has flagged, and flags them on all. */
static tess_error_list share_names(const tess_state *state, int64_t *flags) {
  tess_comm *comm = state->handle.context->comm;
  tess_error_list names = {0};
  int64_t any = 0;
  for (int64_t i = 0; i < state->count; i++) any |= flags[i];
  tess_comm_all_reduce(comm, &any, 1, TESS_MAX);
  if (any) tess_comm_all_reduce(comm, flags, state->count, TESS_MAX);
  for (int64_t i = 0; comm->rank == 0 && i < state->count; i++) {
    if (flags[i]) tess_error_list_add(&names, "\"%s\"", state->members[i].name);
  }
  return names;
}

void tess_views_warn_of_save(tess_state *state, const char *path) {
  TESS_AUTO_FREE int64_t *flags = TESS_NEW(int64_t, state->count);
  for (int64_t i = 0; i < state->count; i++) {
    flags[i] = !state->members[i].warned && is_stale(state, &state->members[i]);
  }
  tess_error_list names = share_names(state, flags);
  for (int64_t i = 0; i < state->count; i++) state->members[i].warned |= flags[i];
  if (names.length == 0) return;
  tess_warn(
      "%s gets old values for %s: a view or a copy keeps the values that it was made with, and its "
      "base has changed since. Give the state the base, through tess_state_add_with for another "
      "shape or dtype, or set `snapshot` there if the old values are meant",
      path, tess_error_list_text(&names));
}

/* A base that the state has too is restored under its own name. */
static bool misses_base(const tess_state *state, const tess_member *member) {
  bool copied = false;
  for (const tess_provenance *link = provenance_to_check(member); link && link->base;
       link = link->base) {
    tess_provenance *base = link->base;
    copied |= link->derivation == TESS_DERIVED_AS_COPY;
    if (tess_state_holds(state, base->array)) return false;
    if (is_parameter(base->array) || (link->sample && !copied)) return true;
    if (base->array && !copied && !base->restored_view) {
      base->restored_view = tess_format("%s", member->name);
    }
  }
  return false;
}

void tess_views_warn_of_restore(const tess_state *state, const tess_slot *slots,
                                const tess_entry *const *entries, int64_t count, const char *path) {
  TESS_AUTO_FREE int64_t *flags = TESS_NEW(int64_t, state->count);
  for (int64_t i = 0; i < count; i++) {
    const tess_member *member = slots[i].member;
    if (entries[i] && member->array) flags[member - state->members] = misses_base(state, member);
  }
  tess_error_list names = share_names(state, flags);
  if (names.length == 0) return;
  tess_warn(
      "restoring %s from %s fills a view or a copy, and leaves its base, a parameter or wrapped "
      "memory, as it was. Give the state the base, through tess_state_add_with for another shape "
      "or "
      "dtype; wrap just the part of your memory that is to be restored",
      tess_error_list_text(&names), path);
}
