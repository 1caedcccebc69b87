/* Transfers: the arrays of two states are paired by name, and their plans are joined into one. */
#include <inttypes.h>
#include <string.h>
#include <tessera/blocks.h>

#include "array/boundary.h"
#include "array/check.h"
#include "autograd/tape.h"
#include "core/integer.h"
#include "core/options.h"
#include "core/shape.h"
#include "io/state/blocks.h"
#include "io/state/content_index.h"
#include "io/state/memory_uses.h"
#include "runtime/group.h"

/* An entry of a state. One that has neither blocks nor an array is a value. */
typedef struct transfer_entry {
  const char *name;
  tess_dtype dtype;
  tess_shape shape;
  const tess_block_entry *blocks;
  tess_array *array;
} transfer_entry;

/* A Tessera array may have another buffer at each run. */
typedef struct transfer_array {
  char *name;
  tess_array *array;             /* held */
  const tess_sharding *sharding; /* held: the one that was planned for */
  int64_t block;
} transfer_array;

typedef struct transfer_side {
  TESS_VECTOR(tess_move_block) blocks;
  TESS_VECTOR(transfer_array) arrays;
} transfer_side;

struct tess_transfer {
  tess_handle handle;
  transfer_side source, target;
  tess_plan *plan;
};

typedef struct entry_list {
  transfer_entry *items; /* sorted by name */
  int64_t count;
} entry_list;

typedef struct entry_pair {
  const transfer_entry *source, *target;
} entry_pair;

static void clear_side(transfer_side *side) {
  for (int64_t i = 0; i < side->arrays.count; i++) {
    free(side->arrays.items[i].name);
    tess_drop(side->arrays.items[i].array);
    tess_drop(side->arrays.items[i].sharding);
  }
  free(side->arrays.items);
  free(side->blocks.items);
}

static void destroy_transfer(void *self) {
  tess_transfer *transfer = self;
  clear_side(&transfer->source);
  clear_side(&transfer->target);
  tess_drop(transfer->plan);
  free(transfer);
}

static int compare_entries(const void *left, const void *right) {
  return strcmp(((const transfer_entry *)left)->name, ((const transfer_entry *)right)->name);
}

/* Collective. The list borrows from the state. */
static tess_status list_entries(tess_state *state, const char *role, entry_list *list) {
  const tess_block_entries *united = NULL;
  tess_status status = tess_state_check_alike(state);
  if (status == TESS_OK) status = tess_state_unite(state, &united);
  if (status != TESS_OK) {
    tess_fail_within("the %s of a transfer", role);
    return status;
  }
  list->items = TESS_NEW(transfer_entry, state->count + united->count);
  for (int64_t i = 0; i < state->count; i++) {
    tess_array *array = state->members[i].array;
    list->items[list->count++] = (transfer_entry){state->members[i].name, tess_array_dtype(array),
                                                  tess_array_shape(array), .array = array};
  }
  for (int64_t i = 0; i < united->count; i++) {
    const tess_block_entry *entry = &united->items[i];
    list->items[list->count++] = (transfer_entry){entry->name, entry->dtype, entry->shape, entry};
  }
  qsort(list->items, (size_t)list->count, sizeof *list->items, compare_entries);
  return TESS_OK;
}

static void clear_entries(entry_list *list) { free(list->items); }

static const transfer_entry *find_entry(const entry_list *list, const transfer_entry *named) {
  return bsearch(named, list->items, (size_t)list->count, sizeof *list->items, compare_entries);
}

static tess_status check_kind(const transfer_entry *entry) {
  if (entry->blocks && !entry->blocks->is_bytes) return TESS_OK;
  if (entry->array && entry->array->sharding->form != TESS_FORM_OPAQUE) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "\"%s\" is %s, and a transfer moves only global arrays",
                   entry->name,
                   entry->array    ? "an opaque array"
                   : entry->blocks ? "an entry of bytes"
                                   : "a number or a string");
}

static tess_status check_pair(const transfer_entry *source, const transfer_entry *target,
                              bool casts) {
  TESS_TRY(check_kind(source));
  TESS_TRY(check_kind(target));
  if (target->blocks) TESS_TRY(tess_block_entry_check_target(target->blocks));
  if (target->array && target->array->sharding->spec.partial) {
    return tess_fail(TESS_ERROR_ARGUMENT, "\"%s\" has a reduction pending in the target",
                     target->name);
  }
  if (!tess_shape_equal(source->shape, target->shape)) {
    return tess_fail(TESS_ERROR_MISMATCH, "\"%s\" has shape %s in the source, and %s in the target",
                     target->name, tess_shape_text(source->shape).text,
                     tess_shape_text(target->shape).text);
  }
  if (casts || source->dtype == target->dtype) return TESS_OK;
  return tess_fail(TESS_ERROR_MISMATCH,
                   "\"%s\" is %s in the source, and %s in the target: set `cast` to convert it",
                   target->name, tess_dtype_name(source->dtype), tess_dtype_name(target->dtype));
}

/* Gives a pair for each entry of the target. */
static tess_status pair_entries(const entry_list *source, const entry_list *target,
                                const tess_transfer_options *given, entry_pair *pairs) {
  tess_transfer_options options;
  TESS_TRY(TESS_READ_OPTIONS(tess_transfer_options, &options, given));
  for (int64_t i = 0; i < target->count; i++) {
    pairs[i] = (entry_pair){find_entry(source, &target->items[i]), &target->items[i]};
    if (!pairs[i].source) {
      return tess_fail(TESS_ERROR_MISMATCH, "the target has \"%s\", and the source does not",
                       target->items[i].name);
    }
    TESS_TRY(check_pair(pairs[i].source, pairs[i].target, options.cast != 0));
  }
  for (int64_t i = 0; options.exact && i < source->count; i++) {
    if (find_entry(target, &source->items[i])) continue;
    return tess_fail(TESS_ERROR_MISMATCH, "the source has \"%s\", and the target does not",
                     source->items[i].name);
  }
  return TESS_OK;
}

/* Of the caller's memory. Tessera's own arrays are values: a target gets a buffer of its own. */
static void note_memory(tess_memory_uses *uses, const transfer_entry *entry, bool written) {
  for (int64_t i = 0; entry->blocks && i < entry->blocks->block_count; i++) {
    tess_memory_uses_add(uses, entry->name, &entry->blocks->blocks[i],
                         entry->blocks->boxes[i].shape, written);
  }
  if (!entry->array || !entry->array->wrapped || entry->array->count == 0) return;
  const tess_move_block block = tess_array_block(entry->array);
  tess_memory_uses_add(uses, entry->name, &block, entry->array->layout.shape, written);
}

static tess_status check_apart(const entry_pair *pairs, int64_t count) {
  tess_memory_uses uses = {0};
  for (int64_t i = 0; i < count; i++) {
    note_memory(&uses, pairs[i].source, false);
    note_memory(&uses, pairs[i].target, true);
  }
  const tess_status status = tess_memory_uses_check(&uses);
  free(uses.items);
  return status;
}

/* A source's pending reduction is done before each run. */
static const tess_sharding *sharding_of(const tess_array *array) {
  return tess_sharding_reduced(tess_context_of(array), array->sharding);
}

/* Returns the number of the entry's first block. */
static int64_t add_to_side(transfer_side *side, const transfer_entry *entry) {
  const int64_t first = side->blocks.count;
  if (entry->array) {
    *TESS_APPEND(side->arrays) =
        (transfer_array){tess_format("%s", entry->name), tess_retain(entry->array),
                         tess_retain(sharding_of(entry->array)), first};
    *TESS_APPEND(side->blocks) = (tess_move_block){0};
    return first;
  }
  for (int64_t i = 0; i < entry->blocks->block_count; i++)
    *TESS_APPEND(side->blocks) = entry->blocks->blocks[i];
  return first;
}

static tess_plan *plan_pair(const tess_context *ctx, entry_pair pair) {
  const tess_shape shape = pair.target->shape;
  TESS_AUTO(tess_tile_map)
  from = pair.source->array ? tess_tile_map_of(sharding_of(pair.source->array), shape) : NULL;
  TESS_AUTO(tess_tile_map)
  to = pair.target->array ? tess_tile_map_of(pair.target->array->sharding, shape) : NULL;
  return tess_plan_create(from ? from : pair.source->blocks->map,
                          to ? to : pair.target->blocks->map, ctx->topology, ctx->rank);
}

/* Pairs of one shape and the same two distributions have one number, and so one plan. */
static int64_t number_of_pair(json_t *known, entry_pair pair) {
  enum { WORDS_OF_SIDES = 4 };
  const transfer_entry *source = pair.source, *target = pair.target;
  uint64_t key[WORDS_OF_SIDES + TESS_MAX_DIMS] = {
      source->array ? source->array->sharding->hash : 0,
      source->array ? 0 : (uintptr_t)source->blocks->map,
      target->array ? target->array->sharding->hash : 0,
      target->array ? 0 : (uintptr_t)target->blocks->map};
  memcpy(key + WORDS_OF_SIDES, target->shape.dims, sizeof target->shape.dims);
  return tess_content_number(known, key,
                             (WORDS_OF_SIDES + target->shape.ndim) * (int64_t)sizeof *key);
}

/* Collective. Values travel in the narrower of their two dtypes. */
static void plan_transfer(tess_transfer *transfer, const entry_pair *pairs, int64_t count) {
  tess_context *ctx = transfer->handle.context;
  TESS_AUTO(json_t) known = json_object();
  TESS_AUTO_FREE tess_plan **plans = TESS_NEW(tess_plan *, count);
  TESS_AUTO_FREE tess_plan_part *parts = TESS_NEW(tess_plan_part, count);
  for (int64_t i = 0; i < count; i++) {
    tess_plan **plan = &plans[number_of_pair(known, pairs[i])];
    if (!*plan) *plan = plan_pair(ctx, pairs[i]);
    const tess_dtype from = pairs[i].source->dtype, to = pairs[i].target->dtype;
    parts[i] = (tess_plan_part){&(*plan)->stages[0],
                                tess_dtype_size(to) <= tess_dtype_size(from) ? to : from,
                                add_to_side(&transfer->source, pairs[i].source),
                                add_to_side(&transfer->target, pairs[i].target)};
  }
  transfer->plan = tess_plan_join(parts, count);
  for (int64_t i = 0; i < count; i++) tess_drop(plans[i]);
  transfer->plan->label = tess_format("a transfer's %" PRId64 " arrays", count);
  tess_comm_all_reduce(ctx->comm, &transfer->plan->stages[0].busiest, 1, TESS_MAX);
  ctx->counters.plans_made++;
}

tess_transfer *tess_transfer_create(tess_state *source, tess_state *target,
                                    const tess_transfer_options *options) {
  if (!source || !target) return tess_passed_null(), NULL;
  tess_context *ctx = source->handle.context;
  if (target->handle.context != ctx) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "the two states belong to different contexts");
  }
  TESS_ENTER_HANDLE(ctx);
  TESS_TRY_HANDLE(tess_scope_run_on_all(ctx));
  TESS_TRY_HANDLE(TESS_CHECK_CALL(ctx, NULL));
  __attribute__((cleanup(clear_entries))) entry_list from = {0};
  __attribute__((cleanup(clear_entries))) entry_list to = {0};
  TESS_TRY_HANDLE(list_entries(source, "source", &from));
  TESS_TRY_HANDLE(list_entries(target, "target", &to));
  TESS_AUTO_FREE entry_pair *pairs = TESS_NEW(entry_pair, to.count);
  tess_status mine = pair_entries(&from, &to, options, pairs);
  if (mine == TESS_OK) mine = check_apart(pairs, to.count);
  if (tess_comm_agree(ctx->comm, mine) != TESS_OK || mine != TESS_OK) return NULL;

  tess_transfer *transfer = TESS_NEW(tess_transfer, 1);
  transfer->handle = tess_handle_make(destroy_transfer);
  plan_transfer(tess_scope_adopt(ctx, transfer), pairs, to.count);
  return TESS_YIELD(transfer);
}

static tess_status check_arrays(const transfer_side *side,
                                tess_status (*check)(tess_array *array)) {
  for (int64_t i = 0; i < side->arrays.count; i++) {
    const transfer_array *held = &side->arrays.items[i];
    if (check(held->array) != TESS_OK)
      return tess_fail_within("cannot transfer \"%s\"", held->name);
    if (tess_sharding_same(held->array->sharding, held->sharding)) continue;
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "\"%s\" has another sharding than the transfer was planned for", held->name);
  }
  return TESS_OK;
}

static tess_status prepare_to_read(tess_array *array) {
  TESS_TRY(tess_array_ready(array));
  tess_array_finish_reduction(array);
  return TESS_OK;
}

static tess_status prepare_to_write(tess_array *array) { return tess_array_check_write(array); }

/* A leaf of the tape stays one, but a result no longer follows from its inputs. */
static tess_move_block block_to_overwrite(tess_array *array) {
  if (array->node && array->node->function) tess_drop(TESS_TAKE(array->node));
  tess_array_own(array, false);
  array->invalid = false;
  return tess_array_block(array);
}

tess_status tess_transfer_run(tess_transfer *transfer) {
  if (!transfer) return tess_passed_null();
  tess_context *ctx = transfer->handle.context;
  transfer_side *source = &transfer->source, *target = &transfer->target;
  TESS_ENTER(ctx);
  TESS_TRY(tess_scope_run_on_all(ctx));
  TESS_TRY(TESS_CHECK_CALL(ctx, NULL));
  TESS_TRY(check_arrays(source, prepare_to_read));
  TESS_TRY(check_arrays(target, prepare_to_write));
  /* The aliases keep the old values of a source that is a target too. */
  for (int64_t i = 0; i < source->arrays.count; i++) {
    const transfer_array *held = &source->arrays.items[i];
    source->blocks.items[held->block] = tess_array_block(tess_array_alias(held->array));
  }
  for (int64_t i = 0; i < target->arrays.count; i++) {
    const transfer_array *held = &target->arrays.items[i];
    target->blocks.items[held->block] = block_to_overwrite(held->array);
  }
  tess_move *move = tess_move_begin_joined(
      ctx->executor, transfer->plan, (tess_move_blocks){source->blocks.items, source->blocks.count},
      (tess_move_blocks){target->blocks.items, target->blocks.count});
  tess_move_wait(move);
  tess_drop(move);
  return TESS_OK;
}
