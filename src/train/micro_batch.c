/* Working through a batch a few rows at a time. */
#include <inttypes.h>
#include <tessera/ops.h>
#include <tessera/train.h>

#include "core/integer.h"
#include "core/shape.h"
#include "shard/sharding.h"
#include "train/ordered_batch.h"
#include "train/reducer.h"

static tess_status check_companion(const tess_array *inputs, tess_array *other, const char *role) {
  TESS_TRY(tess_array_ready(other));
  if (inputs->shape.ndim == 0 || other->shape.ndim == 0 || inputs->shape.dims[0] == 0 ||
      inputs->shape.dims[0] != other->shape.dims[0]) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "inputs %s and %s %s are no batch: both need the same rows, at least 1",
                     tess_shape_text(inputs->shape).text, role, tess_shape_text(other->shape).text);
  }
  if (inputs->sharding->form == TESS_FORM_GRID &&
      tess_sharding_same(inputs->sharding, other->sharding)) {
    return TESS_OK;
  }
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "a batch's inputs and %s need one sharding, whose tiles form a grid", role);
}

static tess_status check_work(const tess_batch_work *work) {
  if (!work->function) return tess_fail(TESS_ERROR_ARGUMENT, "the loss function is NULL");
  if (work->micro_batch < 0) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a micro-batch of %" PRId64 " rows is negative",
                     work->micro_batch);
  }
  TESS_TRY(tess_array_ready(work->arrays[0]));
  for (int64_t i = 1; i < work->count; i++) {
    TESS_TRY(check_companion(work->arrays[0], work->arrays[i], i == 1 ? "targets" : "extras"));
  }
  return TESS_OK;
}

static int64_t rows_of_part(const tess_array *array, int part) {
  const tess_spec *spec = &array->sharding->spec;
  const tess_range range =
      tess_split_range(spec->mesh, &spec->splits[0], array->shape.dims[0], part);
  return range.stop - range.start;
}

static int part_count(const tess_array *array) {
  return tess_split_parts(array->sharding->spec.mesh, &array->sharding->spec.splits[0]);
}

/* A view of at most `count` rows of every tile, from its row `first` on. */
static tess_array *rows_of_each_tile(const tess_array *array, int64_t first, int64_t count) {
  const int parts = part_count(array);
  TESS_AUTO_FREE int64_t *cuts = TESS_NEW(int64_t, parts + 1);
  for (int part = 0; part < parts; part++) {
    cuts[part + 1] = cuts[part] + tess_clamp(rows_of_part(array, part) - first, 0, count);
  }
  tess_spec spec = array->sharding->spec;
  spec.splits[0].cuts = spec.splits[0].count > 0 ? cuts : NULL;
  tess_shape shape = array->shape;
  shape.dims[0] = cuts[parts];
  const bool has_rows = array->count > 0 && first < array->layout.shape.dims[0];
  const int64_t offset = first * array->layout.strides[0] * tess_dtype_size(array->dtype);
  return tess_array_view(array, shape, tess_sharding_in_scope(tess_context_of(array), &spec),
                         has_rows ? array->data + offset : NULL, array->layout.strides);
}

static void begin_reduction(tess_node *parameter, void *reducer) {
  tess_reducer_add(reducer, parameter);
}

static tess_status backward_and_reduce(tess_array *loss) {
  tess_reducer reducer = {0};
  const tess_status status = tess_backward_observed(loss, begin_reduction, &reducer);
  tess_reducer_flush(&reducer);
  return status;
}

/* Those rows' part of the mean loss. */
static tess_array *run_pass(const tess_batch_work *work, int64_t first, int64_t count, bool last) {
  const tess_scope scope =
      tess_scope_open_with(tess_context_of(work->arrays[0]),
                           TESS_OPTIONS(tess_scope_options, .no_tape = !work->differentiates));
  TESS_AUTO_FREE tess_array **views = TESS_NEW(tess_array *, work->count);
  for (int64_t i = 0; i < work->count; i++) {
    views[i] = rows_of_each_tile(work->arrays[i], first, count);
  }
  const tess_batch rows = tess_batch_of(views, work->count);
  const double weight = (double)rows.inputs->shape.dims[0] / (double)work->arrays[0]->shape.dims[0];
  tess_range *place = &scope.context->micro_batch;
  *place = (tess_range){place->stop, place->stop + rows.inputs->shape.dims[0]};
  TESS_HAND_OVER(scope.context);
  tess_array *loss = tess_mul_scalar(work->function(rows, work->argument), weight);
  if (work->differentiates && (last ? backward_and_reduce : tess_backward)(loss) != TESS_OK) {
    loss = NULL;
  }
  return tess_scope_yield(scope, tess_detach(loss));
}

static tess_array *run_passes(const tess_batch_work *work) {
  int64_t most_rows = 0;
  for (int part = 0; part < part_count(work->arrays[0]); part++) {
    most_rows = tess_most(most_rows, rows_of_part(work->arrays[0], part));
  }
  const int64_t count = work->micro_batch ? tess_least(work->micro_batch, most_rows) : most_rows;
  tess_array *total = NULL;
  for (int64_t first = 0; first < most_rows; first += count) {
    tess_array *part = run_pass(work, first, count, first + count >= most_rows);
    total = first == 0 ? part : tess_add(total, part);
    if (!total) return NULL;
  }
  return total;
}

static tess_array *run_batch(tess_batch_work *work, tess_batch batch, const char *operation) {
  if (!batch.inputs || !batch.targets) return tess_passed_null(), NULL;
  tess_context *ctx = tess_context_of(batch.inputs);
  TESS_ENTER_AS(ctx, operation);
  if (batch.extra_count < 0 || (batch.extra_count > 0 && !batch.extras)) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT, "the batch has no list of %" PRId64 " extras",
                       batch.extra_count);
  }
  work->count = 2 + batch.extra_count;
  TESS_AUTO_FREE tess_array **arrays = work->arrays = TESS_NEW(tess_array *, work->count);
  arrays[0] = batch.inputs;
  arrays[1] = batch.targets;
  for (int64_t i = 0; i < batch.extra_count; i++) arrays[2 + i] = batch.extras[i];
  TESS_TRY_HANDLE(check_work(work));
  const tess_range outer = ctx->micro_batch;
  tess_array *loss = ctx->settings.reproducible ? tess_run_batch_in_order(work) : run_passes(work);
  ctx->micro_batch = outer;
  return TESS_YIELD(loss);
}

tess_array *tess_accumulate_gradients(tess_loss_function function, tess_batch batch,
                                      int64_t micro_batch, void *argument) {
  tess_batch_work work = {function, argument, .micro_batch = micro_batch, .differentiates = true};
  return run_batch(&work, batch, __func__);
}

tess_array *tess_evaluate(tess_loss_function function, tess_batch batch, int64_t micro_batch,
                          void *argument) {
  tess_batch_work work = {function, argument, .micro_batch = micro_batch};
  return run_batch(&work, batch, __func__);
}
