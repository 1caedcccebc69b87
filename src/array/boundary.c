/* Fetching arrays into a group, and refusing what cannot cross its boundary. */
#include "array/boundary.h"

#include "core/shape.h"
#include "move/plan_cache.h"

static bool is_inside(const tess_array *array) {
  return array->group == tess_group_of(tess_context_of(array));
}

/* The usual case, which every call on an array asks about. */
static bool needs_no_fetch(const tess_array *array) {
  return is_inside(array) && !array->lineage.alone;
}

/* The ranks that make this call together, of those that have the array. */
static tess_group *joined_for(const tess_array *array) {
  return tess_group_joined(tess_group_of(tess_context_of(array)), array->group);
}

static const tess_sharding *replicated_over(const tess_group *group, const tess_sharding *like) {
  const tess_spec spec = {.mesh = group->mesh, .memory_kind = like->spec.memory_kind};
  return tess_sharding_in_scope(group->mesh->handle.context, &spec);
}

static bool is_whole_throughout(const tess_array *array, const tess_group *group) {
  const tess_spec *spec = &array->sharding->spec;
  if (array->sharding->form != TESS_FORM_GRID || tess_spec_split_axes(spec) || spec->partial) {
    return false;
  }
  if (spec->mesh->device_count == spec->mesh->rank_count) return true;
  for (int i = 0; i < group->mesh->device_count; i++) {
    if (spec->mesh->positions[group->mesh->devices[i]] < 0) return false;
  }
  return true;
}

/* The tile of `values`, as an array of the current group that stands for `original`. */
static tess_array *stand_for(const tess_array *original, const tess_array *values,
                             const tess_sharding *sharding) {
  tess_array *view =
      tess_array_view(values, values->shape, sharding, values->data, values->layout.strides);
  view->node = tess_retain(original->node);
  view->lineage = tess_lineage_of_alias(original);
  return view;
}

static bool is_left_by_micro_batch(const tess_array *array) {
  return array->lineage.alone && !tess_lineage_is_current(array);
}

/* A loss function in reproducible mode may keep what it did not compute from its rows, such as a
 * mask. That is the same on every rank, so it passes to the group around the micro-batch. */
static void take_over_constant(tess_array *array) {
  if (!is_left_by_micro_batch(array) || array->lineage.own) return;
  array->lineage = (tess_lineage){0};
  if (!array->group->lockstep) return;
  array->group = array->group->outer;
  if (array->sharding->form == TESS_FORM_OPAQUE) return;
  const tess_sharding *whole = replicated_over(array->group, array->sharding);
  tess_drop(array->sharding);
  array->sharding = tess_retain(whole);
}

tess_array *tess_array_fetch_in_place(tess_array *array) {
  take_over_constant(array);
  const tess_group *joined = is_inside(array) ? NULL : joined_for(array);
  if (!joined) return array;
  const tess_group *group = tess_group_of(tess_context_of(array));
  const tess_sharding *sharding = array->sharding;
  if (sharding->form == TESS_FORM_OPAQUE ||
      (joined == group && tess_group_holds(group, sharding->spec.mesh))) {
    return stand_for(array, array, sharding);
  }
  if (!is_whole_throughout(array, joined)) return array;
  return stand_for(array, array, replicated_over(group, sharding));
}

static void *refuse_read(const tess_array *array) {
  tess_fail(TESS_ERROR_ARGUMENT,
            "an array of shape %s has tiles outside the group that this scope runs on: reshard it "
            "to the group's ranks first, or run the groups in lockstep",
            tess_shape_text(array->shape).text);
  tess_sharding_blame(array->sharding, "is out of reach");
  return NULL;
}

tess_array *tess_array_visit(tess_array *array) {
  array = tess_array_fetch_in_place(array);
  if (is_inside(array)) return array;
  tess_group *joined = joined_for(array);
  if (!joined || !tess_group_holds(joined, array->sharding->spec.mesh)) return refuse_read(array);
  tess_scope_run_on(tess_context_of(array), joined);
  return tess_array_fetch_in_place(array);
}

/* Replicated over the current group, which is the array's. NULL if that is a forbidden move. */
static tess_array *gather(tess_array *array, bool may_move) {
  tess_context *ctx = tess_context_of(array);
  const tess_sharding *whole = replicated_over(tess_group_of(ctx), array->sharding);
  if (array->prefetched && tess_sharding_same(array->prefetched->sharding, whole)) {
    tess_array *copy = tess_scope_adopt(ctx, TESS_TAKE(array->prefetched));
    tess_array_arrive(copy);
    return copy;
  }
  if (!may_move && !tess_array_stays_local(array, whole)) {
    tess_array_forbid_move(array, whole);
    return NULL;
  }
  tess_array_finish_reduction(array);
  return tess_array_move(array, whole);
}

static tess_array *fetch(tess_array *array, bool may_move) {
  array = tess_array_fetch_in_place(array);
  if (is_inside(array)) return array;
  tess_context *ctx = tess_context_of(array);
  tess_group *group = tess_group_of(ctx);
  const tess_scope scope = tess_scope_open(ctx);
  tess_array *visited = tess_array_visit(array);
  tess_array *whole = tess_scope_yield(scope, visited ? gather(visited, may_move) : NULL);
  if (!whole) return NULL;
  tess_array *fetched = stand_for(array, whole, replicated_over(group, array->sharding));
  fetched->gathered_from = tess_retain(array);
  tess_release(whole);
  return fetched;
}

tess_array *tess_array_fetch(tess_array *array) {
  return needs_no_fetch(array) ? array : fetch(array, true);
}

tess_array *tess_array_fetch_operand(tess_array *array) {
  if (needs_no_fetch(array)) return array;
  return fetch(array, !tess_context_of(array)->scope->forbids_reshards);
}

void tess_array_prefetch(tess_array *array, const tess_sharding *sharding) {
  tess_context *ctx = tess_context_of(array);
  if (is_inside(array)) {
    sharding = tess_sharding_effective(sharding);
  } else if (joined_for(array) == array->group && !is_whole_throughout(array, array->group)) {
    tess_scope_run_on(ctx, array->group);
    sharding = replicated_over(array->group, array->sharding);
  } else {
    return;
  }
  if (array->prefetched && tess_sharding_same(array->prefetched->sharding, sharding)) return;
  tess_drop(TESS_TAKE(array->prefetched));
  array->prefetched = tess_array_hold(tess_array_move_begin(array, sharding));
}

tess_status tess_array_join_group(const tess_array *array) {
  if (is_inside(array)) return TESS_OK;
  tess_context *ctx = tess_context_of(array);
  if (joined_for(array) != array->group) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "%s needs all the ranks that made the array, and this scope does not run on "
                     "them: make the array within the scope, as tess_detach does",
                     ctx->comm->operation);
  }
  tess_scope_run_on(ctx, array->group);
  return TESS_OK;
}

tess_status tess_array_check_read(tess_array *array) {
  if (needs_no_fetch(array)) return TESS_OK;
  take_over_constant(array);
  if (is_left_by_micro_batch(array)) {
    return tess_fail(TESS_ERROR_UNSUPPORTED,
                     "an array of shape %s was kept from a loss function in reproducible mode, "
                     "where each rank computed it from other rows: return the value through "
                     "tess_evaluate",
                     tess_shape_text(array->shape).text);
  }
  if (joined_for(array)) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "an array of shape %s was made by a group, so other ranks do not know of it: "
                   "use it in a scope on that group, or there write it into an array from outside",
                   tess_shape_text(array->shape).text);
}

tess_status tess_refuse_write(tess_context *ctx) {
  tess_micro_batch *micro_batch = tess_micro_batch_of(ctx);
  if (micro_batch && micro_batch->alone) {
    micro_batch->refused_a_write = true;
    return tess_refuse_write_in_loss();
  }
  return tess_fail(TESS_ERROR_UNSUPPORTED,
                   "a group cannot write to an array that was made outside it, unless it is not in "
                   "lockstep, it has every tile, and the array is plain: not tracked, prefetched, "
                   "partial or invalid");
}

/* The ranks outside the group hold the handle too, so the write may change nothing but its tiles.
 */
static bool can_write_through(const tess_array *array) {
  const tess_group *group = tess_group_of(tess_context_of(array));
  const tess_spec *spec = &array->sharding->spec;
  return joined_for(array) == group && tess_group_holds(group, spec->mesh) && !spec->partial &&
         !array->node && !array->prefetched && !array->invalid;
}

tess_status tess_array_check_write(const tess_array *array) {
  const bool allowed = is_inside(array) ? !is_left_by_micro_batch(array) : can_write_through(array);
  return allowed ? TESS_OK : tess_refuse_write(tess_context_of(array));
}

tess_status tess_array_check_lift(const tess_array *array) {
  TESS_TRY(tess_array_check_write(array));
  if (is_whole_throughout(array, array->group)) return TESS_OK;
  return tess_fail(TESS_ERROR_UNSUPPORTED,
                   "groups in lockstep can restore only arrays that are replicated over the group");
}

void tess_array_lift(tess_array *array, tess_lifted_arrays *lifted) {
  tess_group *all = tess_group_of(tess_context_of(array));
  const tess_sharding *whole = replicated_over(all, array->sharding);
  *TESS_APPEND(*lifted) = (tess_lifted_array){array, array->sharding, array->group};
  array->sharding = tess_retain(whole);
  array->group = all;
}

/* Last first, since one array may have been lifted twice. */
void tess_arrays_lower(tess_lifted_arrays *lifted) {
  for (int64_t i = lifted->count - 1; i >= 0; i--) {
    tess_array *array = lifted->items[i].array;
    tess_drop(array->sharding);
    array->sharding = lifted->items[i].sharding;
    array->group = lifted->items[i].group;
  }
  free(lifted->items);
}

/* One rank in lockstep has nothing to split, and its results may not show which rank it is. */
static bool is_alone(const tess_group *group) {
  return group->lockstep && group->mesh->device_count == 1;
}

const tess_sharding *tess_sharding_effective(const tess_sharding *asked) {
  const tess_group *group = tess_group_of(asked->handle.context);
  const tess_mesh *mesh = asked->spec.mesh;
  if (!group->lockstep || asked->form == TESS_FORM_OPAQUE || mesh == group->mesh) return asked;
  return !is_alone(group) && tess_group_holds(group, mesh) ? asked : replicated_over(group, asked);
}

const tess_sharding *tess_sharding_on_mesh_of(const tess_array *array, const char *spec) {
  if (is_alone(array->group)) return array->sharding;
  TESS_TRY_HANDLE(tess_array_check_named("tess_constrain", array));
  return tess_sharding_named((tess_mesh *)array->sharding->spec.mesh, spec);
}
