/* An optimiser's members of a state, and resuming from a file that has other parameters. */
#include <inttypes.h>
#include <tessera/ops.h>

#include "core/text.h"
#include "io/state/state.h"
#include "train/finite.h"
#include "train/optimizer.h"

/* Each parameter has a member in each group: its moments, and then its step count if the rule reads
 * that. */
typedef struct registration {
  tess_handle handle;
  tess_optimizer *optimizer; /* held */
  char *groups[TESS_MAX_MOMENTS + 1];
  int moment_count, group_count;
  int64_t first_member; /* of the first parameter */
} registration;
TESS_DEFINE_AUTO(registration, tess_drop)

static void destroy_registration(void *self) {
  registration *record = self;
  for (int i = 0; i < record->group_count; i++) free(record->groups[i]);
  tess_drop(record->optimizer);
  free(record);
}

/* For each group, whether the file has that parameter's member. */
static const bool *found_of(const registration *record, const tess_coverage *coverage,
                            int64_t entry) {
  return coverage->found + record->first_member + entry * record->group_count;
}

static tess_status allow_save(const void *self) {
  return tess_optimizer_check_finite(((const registration *)self)->optimizer);
}

static tess_status refuse_missing(const registration *record, int group, int64_t entry) {
  return tess_fail(TESS_ERROR_MISMATCH, "\"%s/%s\" is missing from the file", record->groups[group],
                   record->optimizer->entries[entry].name);
}

/* A file with some of a parameter's moments is incomplete, and one with no moments of any parameter
 * is of another kind of optimiser. */
static tess_status allow_restore(const void *self, const tess_coverage *coverage) {
  const registration *record = self;
  const int64_t count = record->optimizer->count;
  if (coverage->options->allow_missing || record->moment_count == 0 || count == 0) return TESS_OK;
  bool has_any = coverage->surplus > 0;
  for (int64_t entry = 0; entry < count; entry++) {
    const bool *found = found_of(record, coverage, entry);
    bool has_some = false;
    for (int group = 0; group < record->group_count; group++) has_some |= found[group];
    for (int group = 0; has_some && group < record->moment_count; group++) {
      if (!found[group]) return refuse_missing(record, group, entry);
    }
    has_any |= has_some;
  }
  return has_any ? TESS_OK : refuse_missing(record, 0, 0);
}

static tess_status start_afresh(const tess_optimizer *optimizer, tess_parameter_entry *entry) {
  tess_context *ctx = optimizer->handle.context;
  TESS_FRAME(ctx);
  entry->steps = 0;
  for (int part = TESS_FIRST_MOMENT; part < TESS_MAX_PARTS && entry->parts[part]; part++) {
    tess_array *moment = entry->parts[part];
    TESS_TRY(
        tess_reshard_into(moment, tess_zeros(ctx, moment->dtype, moment->shape, moment->sharding)));
  }
  return TESS_OK;
}

/* An older file has one count for all. A parameter goes on with that, unless its moments show that
 * no gradient has reached it yet. */
static tess_status infer_steps(const tess_optimizer *optimizer, tess_parameter_entry *entry) {
  tess_context *ctx = optimizer->handle.context;
  TESS_FRAME(ctx);
  ctx->scope->forbids_reshards = false;
  double squares;
  TESS_TRY(tess_item(tess_sum(entry->parts[optimizer->part_count - 1], TESS_ALL_AXES), &squares));
  entry->steps = squares == 0 ? 0 : optimizer->step;
  return TESS_OK;
}

static void warn_of_changes(const tess_coverage *coverage, int64_t fresh, const char *one_fresh) {
  if (fresh > 0) {
    tess_warn("the file has no moments for %" PRId64
              " of the optimiser's parameters, such as \"%s\", so those start afresh",
              fresh, one_fresh);
  }
  if (coverage->surplus > 0) {
    tess_warn("%" PRId64
              " of the file's entries, such as \"%s\", are of parameters that the optimiser no "
              "longer has, so "
              "later saves will lack them",
              coverage->surplus, coverage->one_surplus);
  }
}

static tess_status complete_restore(const void *self, const tess_coverage *coverage) {
  const registration *record = self;
  tess_optimizer *optimizer = record->optimizer;
  optimizer->norm_is_current = false;
  /* A job that will resume may add a mask as zeros, and get its values only now. */
  for (int64_t i = 0; i < optimizer->count; i++) {
    tess_array *values = optimizer->entries[i].parts[TESS_VALUES];
    optimizer->entries[i].masks = tess_share_has_negative_infinity(values, optimizer->shares[i]);
  }
  int64_t fresh = 0;
  const char *one_fresh = NULL;
  for (int64_t i = 0; i < optimizer->count && record->moment_count > 0; i++) {
    tess_parameter_entry *entry = &optimizer->entries[i];
    const bool *found = found_of(record, coverage, i);
    if (!found[0] && !coverage->options->allow_missing) {
      TESS_TRY(start_afresh(optimizer, entry));
      if (fresh++ == 0) one_fresh = entry->name;
    } else if (found[0] && optimizer->rule.reads_step && !found[record->moment_count]) {
      TESS_TRY(infer_steps(optimizer, entry));
    }
  }
  if (optimizer->handle.context->rank == 0) warn_of_changes(coverage, fresh, one_fresh);
  return TESS_OK;
}

static tess_status check_holds_parameters(const tess_optimizer *optimizer,
                                          const tess_state *state) {
  for (int64_t i = 0; i < optimizer->count; i++) {
    if (tess_state_holds(state, optimizer->entries[i].parts[TESS_VALUES])) continue;
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "the state lacks the parameter \"%s\", so a resume would lose it: give it "
                     "to tess_state_add first",
                     optimizer->entries[i].name);
  }
  return TESS_OK;
}

static registration *create_registration(tess_optimizer *optimizer, const char *prefix) {
  registration *record = TESS_NEW(registration, 1);
  *record = (registration){tess_handle_make(destroy_registration), tess_retain(optimizer),
                           .moment_count = optimizer->part_count - TESS_FIRST_MOMENT};
  for (int i = 0; i < record->moment_count; i++) {
    record->groups[record->group_count++] =
        tess_format("%s/%s", prefix, optimizer->rule.moments[i]);
  }
  if (optimizer->rule.reads_step)
    record->groups[record->group_count++] = tess_format("%s/steps", prefix);
  return record;
}

static tess_status add_members(const registration *record, tess_parameter_entry *entry,
                               tess_state *state) {
  for (int group = 0; group < record->group_count; group++) {
    TESS_AUTO_FREE char *name = tess_format("%s/%s", record->groups[group], entry->name);
    TESS_TRY(group < record->moment_count
                 ? tess_state_add(state, name, entry->parts[TESS_FIRST_MOMENT + group])
                 : tess_state_add_integer(state, name, &entry->steps));
  }
  return TESS_OK;
}

tess_status tess_optimizer_register(tess_optimizer *optimizer, tess_state *state,
                                    const char *prefix) {
  if (!optimizer || !state || !prefix) return tess_passed_null();
  TESS_CATCH(optimizer->handle.context, catch_point.status);
  TESS_TRY(check_holds_parameters(optimizer, state));
  optimizer->registered = true;
  TESS_AUTO(registration) record = create_registration(optimizer, prefix);
  /* If a name is refused, the members before it stay, and they point into the optimiser. */
  tess_state_add_guard(state, (tess_guard){allow_save, .owner = record});
  TESS_AUTO_FREE char *step = tess_format("%s/step", prefix);
  TESS_TRY(tess_state_add_integer(state, step, &optimizer->step));
  record->first_member = state->count;
  for (int64_t i = 0; i < optimizer->count; i++) {
    TESS_TRY(add_members(record, &optimizer->entries[i], state));
  }
  for (int64_t i = record->first_member; i < state->count; i++) state->members[i].optional = true;
  state->guards[state->guard_count - 1] = (tess_guard){
      allow_save, allow_restore, complete_restore, record, record->groups, record->group_count};
  return TESS_OK;
}
