/* A halo exchange is a transfer from a state's blocks to the ghost cells around them. */
#include <inttypes.h>
#include <xxhash.h>

#include "array/check.h"
#include "core/options.h"
#include "core/shape.h"
#include "core/strides.h"
#include "device/staging.h"
#include "io/state/content_index.h"
#include "io/state/memory_uses.h"
#include "io/transfer_run.h"
#include "shard/ghosts.h"

typedef TESS_VECTOR(tess_block_entry) field_list; /* whose items borrow from the state */

static tess_status read_widths(const tess_ghost_options *given, tess_ghost_widths *widths) {
  tess_ghost_options options;
  TESS_TRY(TESS_READ_OPTIONS(tess_ghost_options, &options, given));
  widths->corners = options.corners != 0;
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) {
    const int64_t before = widths->before[axis] = options.before[axis];
    const int64_t after = widths->after[axis] = options.after[axis];
    widths->periodic[axis] = options.periodic[axis] != 0;
    if (before >= 0 && after >= 0 && before <= INT32_MAX && after <= INT32_MAX) continue;
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "a halo's widths are 0 to %d, not %" PRId64 " and %" PRId64
                     " as along axis %d",
                     INT32_MAX, before, after, axis);
  }
  return TESS_OK;
}

/* Collective. */
static tess_status check_widths_alike(tess_comm *comm, const tess_ghost_widths *widths) {
  uint64_t hash = XXH3_64bits_withSeed(widths->before, sizeof widths->before, widths->corners);
  hash = XXH3_64bits_withSeed(widths->after, sizeof widths->after, hash);
  hash = XXH3_64bits_withSeed(widths->periodic, sizeof widths->periodic, hash);
  if (tess_comm_alike(comm, hash)) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the ranks give different options for a halo exchange: its widths, `periodic` "
                   "and `corners` must be the same on all, at a wall too");
}

static tess_status check_field(const tess_block_entry *field, const tess_block_entry *first,
                               const tess_ghost_widths *widths) {
  const int ndim = field->shape.ndim;
  if (ndim != first->shape.ndim) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "its number of axes is %d, and that of \"%s\" is %d: plan the exchange with a "
                     "state that has only the fields with ghost cells",
                     ndim, first->name, first->shape.ndim);
  }
  for (int axis = ndim; axis < TESS_MAX_DIMS; axis++) {
    if (widths->before[axis] == 0 && widths->after[axis] == 0) continue;
    return tess_fail(TESS_ERROR_ARGUMENT, "it has %d axes, and the halo has a width along axis %d",
                     ndim, axis);
  }
  return tess_ghost_widths_check(widths, field->shape);
}

static tess_move_block block_from(tess_move_block block, int ndim, const int64_t *start) {
  block.tile = tess_strided_at(&block.tile, ndim, start, tess_dtype_size(block.dtype));
  return block;
}

/* Refuses strides under which a ghost cell would be another cell too, and notes the memory. */
static tess_status check_room(const tess_block_entry *field, int64_t number,
                              const tess_ghost_widths *widths, tess_memory_uses *uses) {
  const tess_box *box = &field->boxes[number];
  const int ndim = box->shape.ndim;
  const int64_t *strides = field->blocks[number].tile.strides;
  tess_box grown = tess_box_with_ghosts(*box, widths, field->shape);
  TESS_TRY(tess_shape_check(grown.shape));
  int64_t needed = 0;
  const int tight = tess_axis_without_room(grown.shape, strides, &needed);
  if (tight >= 0) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "the strides %s of a block leave no room for its ghost cells: with them its "
                     "shape is %s, so the stride of axis %d must be at least %" PRId64,
                     tess_shape_text(tess_shape_of(ndim, strides)).text,
                     tess_shape_text(grown.shape).text, tight, needed);
  }
  for (int axis = 0; axis < ndim; axis++) grown.origin[axis] -= box->origin[axis];
  const tess_move_block whole = block_from(field->blocks[number], ndim, grown.origin);
  tess_memory_uses_add(uses, field->name, &whole, grown.shape, TESS_USE_BOTH);
  return TESS_OK;
}

static void clear_uses(tess_memory_uses *uses) { free(uses->items); }

/* Numbers, strings and bytes are passed over, so that a checkpoint's state can serve as it is. */
static tess_status list_fields(const tess_state *state, const tess_block_entries *entries,
                               field_list *fields) {
  for (int64_t i = 0; i < state->count; i++) {
    if (!state->members[i].array) continue;
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "\"%s\" is a Tessera array, which has no ghost cells: describe your memory "
                     "with tess_state_add_block, or use tess_halo",
                     state->members[i].name);
  }
  for (int64_t i = 0; i < entries->count; i++) {
    if (!entries->items[i].is_bytes) *TESS_APPEND(*fields) = entries->items[i];
  }
  return TESS_OK;
}

static void clear_fields(field_list *fields) { free(fields->items); }

static tess_status check_fields(const field_list *fields, const tess_ghost_widths *widths) {
  __attribute__((cleanup(clear_uses))) tess_memory_uses uses = {0};
  for (int64_t i = 0; i < fields->count; i++) {
    const tess_block_entry *field = &fields->items[i];
    tess_status status = check_field(field, fields->items, widths);
    for (int64_t block = 0; status == TESS_OK && block < field->block_count; block++)
      status = check_room(field, block, widths, &uses);
    if (status != TESS_OK) return tess_fail_within("cannot fill the halo of \"%s\"", field->name);
  }
  const char *one = NULL, *other = NULL;
  if (!tess_memory_uses_clash(&uses, &one, &other)) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "with their ghost cells, a block of \"%s\" and a block of \"%s\" share memory",
                   one, other);
}

/* Fields that are distributed alike share one. */
typedef struct halo_plan {
  tess_ghosts ghosts;
  tess_plan *plan;
} halo_plan;

typedef struct halo_planning {
  int64_t count;
  halo_plan *plans;
  tess_transfer_part *parts; /* each owns its target's blocks */
} halo_planning;

static void clear_planning(halo_planning *planning) {
  for (int64_t i = 0; i < planning->count; i++) {
    tess_ghosts_clear(&planning->plans[i].ghosts);
    tess_drop(planning->plans[i].plan);
    free((void *)planning->parts[i].target.blocks.items);
  }
  free(planning->plans);
  free(planning->parts);
}

static tess_transfer_part part_of(const tess_block_entry *field, const halo_plan *planned) {
  const int64_t count = planned->ghosts.places.count;
  tess_move_block *ghosts = TESS_NEW(tess_move_block, count);
  for (int64_t i = 0; i < count; i++) {
    const tess_ghost_place *place = &planned->ghosts.places.items[i];
    ghosts[i] = block_from(field->blocks[place->block], field->shape.ndim, place->start);
  }
  return (tess_transfer_part){field->name,
                              field->shape.ndim,
                              planned->plan,
                              tess_transfer_memory_of(field),
                              {field->dtype, {ghosts, count}}};
}

/* Collective. */
static tess_transfer *plan_exchange(tess_context *ctx, const field_list *fields,
                                    const tess_ghost_widths *widths) {
  TESS_AUTO(json_t) known = json_object();
  __attribute__((cleanup(clear_planning))) halo_planning planning = {0};
  planning.plans = TESS_NEW(halo_plan, fields->count);
  planning.parts = TESS_NEW(tess_transfer_part, fields->count);
  planning.count = fields->count;
  for (int64_t i = 0; i < fields->count; i++) {
    const tess_block_entry *field = &fields->items[i];
    const uintptr_t key = (uintptr_t)field->map;
    halo_plan *planned = &planning.plans[tess_content_number(known, &key, sizeof key)];
    if (!planned->plan) {
      tess_ghosts_find(&planned->ghosts, field->map, widths, ctx->rank);
      planned->plan = tess_plan_create(field->map, planned->ghosts.map, ctx->topology, ctx->rank);
    }
    planning.parts[i] = part_of(field, planned);
  }
  return tess_transfer_join(ctx, planning.parts, planning.count, "a halo exchange");
}

tess_transfer *tess_transfer_create_halo(tess_state *state, const tess_ghost_options *options) {
  if (!state) return tess_passed_null(), NULL;
  tess_context *ctx = state->handle.context;
  TESS_ENTER_HANDLE(ctx);
  TESS_TRY_HANDLE(tess_scope_run_on_all(ctx));
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, NULL));
  tess_ghost_widths widths = {0};
  TESS_TRY_HANDLE(tess_comm_agree(ctx->comm, read_widths(options, &widths)));
  TESS_TRY_HANDLE(check_widths_alike(ctx->comm, &widths));
  const tess_block_entries *united = NULL;
  TESS_TRY_HANDLE(tess_state_unite(state, &united));
  __attribute__((cleanup(clear_fields))) field_list fields = {0};
  tess_status mine = list_fields(state, united, &fields);
  if (mine == TESS_OK) mine = check_fields(&fields, &widths);
  TESS_TRY_HANDLE(tess_comm_agree(ctx->comm, mine));
  return TESS_YIELD(plan_exchange(ctx, &fields, &widths));
}
