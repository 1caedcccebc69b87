/* The rounds of a batch in reproducible mode. */
#include "train/ordered_batch.h"

#include <inttypes.h>
#include <tessera/ops.h>

#include "core/integer.h"
#include "ops/operand.h"
#include "train/ordered_sum.h"

/* Each use of a parameter has a sum of its own. Two in one sum would be added round by round, and
 * the rounds depend on the number of ranks. */
typedef struct use {
  tess_node *parameter; /* held; NULL for the loss and for its weight */
  tess_shape shape;
  int64_t round; /* the last that gave it a term */
} use;

typedef struct ordered_batch {
  tess_group *everyone, *alone; /* the ranks that share the batch, and this one by itself */
  tess_batch_work *work;
  int64_t rows, micro_batch;
  int64_t round;
  int givers; /* the ranks that have a micro-batch in this round */
  TESS_VECTOR(use) uses;
  int64_t last_use;
  int64_t weight_use;   /* if the work is weighted */
  tess_array *weight;   /* of this rank's micro-batch in this round, or NULL */
  bool refused_a_write; /* which the loss function may have ignored */
  tess_ordered_sums sums;
} ordered_batch;

static void free_batch(ordered_batch *batch) {
  for (int64_t i = 0; i < batch->uses.count; i++) tess_drop(batch->uses.items[i].parameter);
  free(batch->uses.items);
  tess_ordered_sums_free(&batch->sums);
}

/* Every round has the same uses in the same order, so the search ends at once. */
static void add_term(ordered_batch *batch, tess_node *parameter, tess_array *term) {
  const int64_t count = batch->uses.count;
  int64_t index = count;
  for (int64_t step = 1; step <= count && batch->round > 0 && index == count; step++) {
    const use *next = &batch->uses.items[(batch->last_use + step) % count];
    if (next->parameter == parameter && next->round < batch->round)
      index = next - batch->uses.items;
  }
  if (index == count) {
    *TESS_APPEND(batch->uses) = (use){tess_retain(parameter), term->shape};
  }
  batch->uses.items[batch->last_use = index].round = batch->round;
  tess_ordered_sums_add(&batch->sums, index, term, batch->givers);
}

/* The micro-batches share a parameter that the loss function has made, as they do any other. */
static void share(const ordered_batch *batch, tess_node *parameter) {
  if (parameter->group != batch->alone) return;
  parameter->group = batch->everyone;
  const tess_sharding *replicated = tess_sharding_replicated(parameter->handle.context);
  tess_drop(parameter->sharding);
  parameter->sharding = tess_retain(replicated);
}

static tess_status collect_gradient(void *owner, tess_node *parameter, tess_array *gradient) {
  ordered_batch *batch = owner;
  if (batch->weight) gradient = tess_times_weight(gradient, batch->weight);
  if (!gradient) return tess_passed_null();
  tess_scope_run_on(tess_context_of(gradient), batch->everyone);
  share(batch, parameter);
  add_term(batch, parameter, gradient);
  return TESS_OK;
}

/* A rank without a micro-batch must still join the gathers, so it repeats the last one. */
static tess_range rows_of(const ordered_batch *batch, int member) {
  const int members = batch->everyone->mesh->device_count;
  const int64_t index = batch->round * members + tess_least(member, batch->givers - 1);
  const int64_t first = index * batch->micro_batch;
  return (tess_range){first, tess_least(first + batch->micro_batch, batch->rows)};
}

static tess_range own_range(const ordered_batch *batch) {
  const tess_mesh *mesh = batch->everyone->mesh;
  return rows_of(batch, mesh->positions[mesh->handle.context->rank]);
}

/* This rank's rows of the round, as an array of its own group. */
static tess_array *own_rows(const ordered_batch *batch, tess_array *array) {
  tess_context *ctx = tess_context_of(array);
  const int members = batch->everyone->mesh->device_count;
  int64_t *starts = tess_cuts_create(ctx, members), *stops = tess_cuts_create(ctx, members);
  for (int member = 0; member < members; member++) {
    const tess_range rows = rows_of(batch, member);
    starts[member] = rows.start;
    stops[member] = rows.stop;
  }
  TESS_AUTO(tess_tile_map) map = tess_tile_map_of(tess_sharding_split(ctx, 0), array->shape);
  tess_tile_map_set_windows(map, 0, starts, stops, false);
  tess_shape shape = array->shape;
  shape.dims[0] = own_range(batch).stop - own_range(batch).start;
  const tess_spec own = {.mesh = batch->alone->mesh};
  tess_array *rows = tess_array_create(ctx, array->dtype, shape, tess_sharding_in_scope(ctx, &own));
  rows->group = batch->alone;
  tess_array_move_to_map(array, map, rows->buffer, tess_array_strided(rows));
  return rows;
}

/* Those rows' part of the batch's loss: of its mean, or if it is weighted, of its sum. A weight is
 * applied to the wide terms, since a 16-bit backward pass could overflow with it. */
static tess_array *run_alone(ordered_batch *batch, tess_array *const *rows) {
  tess_array *loss = tess_compute_loss(batch->work, rows, &batch->weight);
  if (loss && !batch->weight) {
    loss = tess_mul_scalar(loss, (double)rows[0]->shape.dims[0] / (double)batch->rows);
  }
  if (batch->work->differentiates) TESS_TRY_HANDLE(tess_backward(loss));
  loss = tess_detach(loss);
  return batch->weight ? tess_times_weight(loss, batch->weight) : loss;
}

/* Ranks that have the same shapes fail alike. Otherwise the others may be waiting in a gather. */
static tess_status fail_round(const ordered_batch *batch, tess_range own) {
  const tess_range last = rows_of(batch, batch->givers - 1);
  if (batch->givers == 1 || last.stop - last.start == batch->micro_batch) return tess_passed_null();
  tess_fatal(tess_passed_null(),
             "on a micro-batch of %" PRId64 " rows, while another rank's is of another size: %s",
             own.stop - own.start, tess_last_error());
}

static tess_status run_round(ordered_batch *batch) {
  tess_context *ctx = tess_context_of(batch->work->arrays[0]);
  TESS_FRAME(ctx);
  ctx->scope->no_tape |= !batch->work->differentiates;
  ctx->scope->forbids_reshards = false;
  const int64_t count = batch->work->count;
  TESS_AUTO_FREE tess_array **rows = TESS_NEW(tess_array *, count);
  for (int64_t i = 0; i < count; i++) rows[i] = own_rows(batch, batch->work->arrays[i]);
  const tess_range own = own_range(batch);
  __attribute__((cleanup(tess_micro_batch_end)))
  tess_micro_batch micro_batch = {.ranges = &own, .alone = true};
  tess_micro_batch_begin(&micro_batch, batch->work->arrays[0], rows, count);
  tess_scope_run_on(ctx, batch->alone);
  ctx->scope->plain_sums = true; /* one rank adds in one order */
  *tess_collector_of(ctx) = (tess_collector){batch->alone, collect_gradient, batch};
  tess_array *loss = run_alone(batch, rows);
  *tess_collector_of(ctx) = (tess_collector){0};
  tess_scope_run_on(ctx, batch->everyone);
  if (loss) add_term(batch, NULL, loss);
  if (loss && batch->weight) {
    add_term(batch, NULL, batch->weight);
    batch->weight_use = batch->last_use;
  }
  batch->refused_a_write |= micro_batch.refused_a_write;
  if (loss) return TESS_OK;
  return micro_batch.refused_a_write ? tess_refuse_write_in_loss() : fail_round(batch, own);
}

/* Hands each sum to its parameter, and returns the loss. */
static tess_array *deliver_sums(ordered_batch *batch, tess_context *ctx) {
  ctx->scope->forbids_reshards = false;
  const tess_sharding *replicated = tess_sharding_replicated(ctx);
  tess_array *loss = NULL, *weight = NULL;
  if (batch->work->weighted)
    weight = tess_array_move(tess_ordered_sums_take(&batch->sums, batch->weight_use, TESS_SCALAR),
                             replicated);
  for (int64_t i = 0; i < batch->uses.count; i++) {
    if (weight && i == batch->weight_use) continue;
    TESS_FRAME(ctx);
    tess_array *sum = tess_ordered_sums_take(&batch->sums, i, batch->uses.items[i].shape);
    if (weight) sum = tess_over_weight(sum, weight);
    tess_node *parameter = batch->uses.items[i].parameter;
    if (parameter) {
      tess_node_receive(parameter, sum);
    } else {
      loss = TESS_YIELD(tess_array_move(sum, replicated));
    }
  }
  return loss;
}

tess_array *tess_run_batch_in_order(tess_batch_work *work) {
  tess_context *ctx = tess_context_of(work->arrays[0]);
  if (tess_group_of(ctx)->lockstep) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "in reproducible mode a loss function cannot work through a batch of its "
                       "own, and neither can groups in lockstep");
  }
  __attribute__((cleanup(free_batch))) ordered_batch batch = {.work = work};
  batch.everyone = tess_group_of(ctx);
  batch.alone = tess_group_within(ctx, (tess_devices){&ctx->rank, 1, ctx->rank_count}, true);
  batch.rows = work->arrays[0]->shape.dims[0];
  batch.micro_batch = tess_clamp(work->micro_batch, 1, batch.rows);
  for (int64_t left = tess_divide_up(batch.rows, batch.micro_batch); left > 0; batch.round++) {
    batch.givers = (int)tess_least(left, batch.everyone->mesh->device_count);
    TESS_TRY_HANDLE(run_round(&batch));
    left -= batch.givers;
  }
  TESS_TRY_HANDLE(
      tess_comm_agree(ctx->comm, batch.refused_a_write ? tess_refuse_write_in_loss() : TESS_OK));
  return deliver_sums(&batch, ctx);
}
