/* A list of parameters with their moments, stepped by a rule after clipping by their joint norm. */
#include "train/optimizer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <tessera/ops.h>

#include "array/check.h"
#include "core/dtype.h"
#include "io/state.h"
#include "shard/sharding.h"
#include "train/gradient_norm.h"
#include "train/reducer.h"

enum { VALUES, FIRST_MOMENT, MAX_PARTS = FIRST_MOMENT + TESS_MAX_MOMENTS };

typedef struct parameter_entry {
  char *name;
  tess_array *parts[MAX_PARTS];
  double weight_decay;
} parameter_entry;

struct tess_optimizer {
  tess_handle handle;
  tess_update_rule rule;
  int part_count;
  parameter_entry *entries;
  tess_share *shares; /* one for each entry */
  int64_t count;
  int64_t step;
  tess_array *norm; /* NULL before the first step */
  int64_t norm_step;
  bool registered;
};

static void destroy_optimizer(void *self) {
  tess_optimizer *optimizer = self;
  for (int64_t i = 0; i < optimizer->count; i++) {
    free(optimizer->entries[i].name);
    for (int part = 0; part < MAX_PARTS; part++) tess_drop(optimizer->entries[i].parts[part]);
  }
  tess_drop(optimizer->norm);
  free(optimizer->entries);
  free(optimizer->shares);
  free(optimizer);
}

tess_status tess_optimizer_check_range(const char *name, double value, double bound) {
  if (value >= 0 && value < bound) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "the optimiser's %s is %g, which is not in [0, %g)", name,
                   value, bound);
}

tess_optimizer *tess_optimizer_create(tess_context *ctx, const tess_update_rule *rule) {
  TESS_TRY_HANDLE(tess_optimizer_check_range("clip_norm", rule->clip_norm, INFINITY));
  int moments = 0;
  while (moments < TESS_MAX_MOMENTS && rule->moments[moments]) moments++;
  tess_optimizer *optimizer = TESS_NEW(tess_optimizer, 1);
  *optimizer = (tess_optimizer){.handle = tess_handle_make(destroy_optimizer),
                                .rule = *rule,
                                .part_count = FIRST_MOMENT + moments};
  return tess_scope_adopt(ctx, optimizer);
}

static tess_status check_new_entry(const tess_optimizer *optimizer, const char *name,
                                   const tess_array *parameter) {
  if (tess_context_of(parameter) != optimizer->handle.context) {
    return tess_fail(TESS_ERROR_ARGUMENT, "\"%s\" is of another context than its optimiser", name);
  }
  if (optimizer->registered || optimizer->step > 0) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "\"%s\" comes too late: the optimiser has been registered or has stepped",
                     name);
  }
  for (int64_t i = 0; i < optimizer->count; i++) {
    const parameter_entry *entry = &optimizer->entries[i];
    if (entry->parts[VALUES] != parameter && strcmp(entry->name, name) != 0) continue;
    return tess_fail(TESS_ERROR_ARGUMENT, "cannot add \"%s\": the optimiser has that %s \"%s\"",
                     name, entry->parts[VALUES] == parameter ? "array as" : "name,", entry->name);
  }
  return TESS_OK;
}

tess_status tess_optimizer_add(tess_optimizer *optimizer, const char *name, tess_array *parameter,
                               double weight_decay) {
  if (!optimizer || !name || !parameter) return tess_passed_null();
  tess_context *ctx = optimizer->handle.context;
  TESS_ENTER(ctx);
  TESS_TRY(TESS_CHECK_CALL(ctx, .operands = &parameter, .count = 1, .number = &weight_decay));
  TESS_TRY(tess_optimizer_check_range("weight decay", weight_decay, INFINITY));
  TESS_TRY(check_new_entry(optimizer, name, parameter));
  TESS_TRY(tess_array_ready(parameter));
  tess_array_settle(parameter);
  TESS_TRY(tess_track(parameter));

  parameter_entry entry = {tess_format("%s", name), {tess_retain(parameter)}, weight_decay};
  for (int part = FIRST_MOMENT; part < optimizer->part_count; part++) {
    entry.parts[part] = tess_retain(tess_zeros(ctx, tess_dtype_widened(parameter->dtype),
                                               parameter->shape, parameter->sharding));
  }
  int64_t share_count = optimizer->count;
  *TESS_PUSH(optimizer->shares, share_count) = tess_share_of(parameter);
  *TESS_PUSH(optimizer->entries, optimizer->count) = entry;
  return TESS_OK;
}

tess_status tess_optimizer_check_finite(const tess_optimizer *optimizer) {
  if (!optimizer) return tess_passed_null();
  if (!optimizer->norm || optimizer->norm_step != optimizer->step) return TESS_OK;
  double norm;
  TESS_TRY(tess_item(optimizer->norm, &norm));
  if (isfinite(norm)) return TESS_OK;
  return tess_fail(TESS_ERROR_DAMAGED,
                   "the gradients of step %" PRId64 " are not finite: their norm is %g",
                   optimizer->step, fabs(norm));
}

static tess_status allow_save(const void *optimizer) {
  return tess_optimizer_check_finite(optimizer);
}

tess_status tess_optimizer_register(tess_optimizer *optimizer, tess_state *state,
                                    const char *prefix) {
  if (!optimizer || !state || !prefix) return tess_passed_null();
  for (int64_t i = 0; i < optimizer->count; i++) {
    if (tess_state_holds(state, optimizer->entries[i].parts[VALUES])) continue;
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "the state lacks the parameter \"%s\", so a resume would lose it: give it "
                     "to tess_state_add first",
                     optimizer->entries[i].name);
  }
  optimizer->registered = true;
  tess_state_add_guard(state, (tess_guard){allow_save, optimizer});
  TESS_AUTO_FREE char *step = tess_format("%s/step", prefix);
  TESS_TRY(tess_state_add_integer(state, step, &optimizer->step));
  for (int64_t i = 0; i < optimizer->count; i++) {
    const parameter_entry *entry = &optimizer->entries[i];
    for (int part = FIRST_MOMENT; part < optimizer->part_count; part++) {
      const char *moment = optimizer->rule.moments[part - FIRST_MOMENT];
      TESS_AUTO_FREE char *name = tess_format("%s/%s/%s", prefix, moment, entry->name);
      TESS_TRY(tess_state_add(state, name, entry->parts[part]));
    }
  }
  return TESS_OK;
}

/* The array itself where a kernel can update it in place, or else a copy in device memory. */
static tess_array *updatable(tess_array *array) {
  if (array->wrapped || array->buffer->space == TESS_SPACE_PAGEABLE) {
    return tess_array_copy(array, TESS_MEMORY_DEFAULT);
  }
  tess_array_own(array, true);
  return array;
}

/* `update` has all but what is the entry's own. */
static tess_status update_entry(const tess_optimizer *optimizer, const parameter_entry *entry,
                                tess_update update) {
  tess_context *ctx = optimizer->handle.context;
  TESS_ENTER(ctx);
  tess_scope_open_with(ctx, TESS_OPTIONS(tess_scope_options, .no_tape = 1));
  tess_array *parts[MAX_PARTS] = {0};
  for (int part = 0; part < optimizer->part_count; part++) {
    parts[part] = updatable(entry->parts[part]);
  }
  update.parameter = parts[VALUES];
  memcpy(update.moments, parts + FIRST_MOMENT, sizeof update.moments);
  update.weight_decay = entry->weight_decay;
  TESS_TRY(optimizer->rule.apply(&optimizer->rule, &update));
  for (int part = 0; part < optimizer->part_count; part++) {
    if (parts[part] == entry->parts[part]) continue;
    TESS_TRY(tess_reshard_into(entry->parts[part], parts[part]));
  }
  return tess_clear_grad(entry->parts[VALUES]);
}

/* PyTorch's min(1, limit / (norm + 1e-6)). */
static tess_array *clipping_scale(tess_array *norm, double limit) {
  return tess_clip(tess_mul_scalar(tess_reciprocal(tess_add_scalar(norm, 1e-6)), limit), 0, 1);
}

/* Comes before any write, so that a refused step changes nothing. */
static tess_status check_step(const tess_optimizer *optimizer, double learning_rate) {
  TESS_TRY(tess_optimizer_check_range("learning rate", learning_rate, INFINITY));
  TESS_TRY(tess_optimizer_check_range("step count", (double)optimizer->step, 0x1p62));
  for (int64_t i = 0; i < optimizer->count; i++) {
    for (int part = 0; part < optimizer->part_count; part++) {
      if (tess_array_ready(optimizer->entries[i].parts[part]) == TESS_OK) continue;
      return tess_fail_within("cannot update \"%s\"", optimizer->entries[i].name);
    }
  }
  return TESS_OK;
}

/* NULL for each parameter that none has reached. */
static void collect_gradients(const tess_optimizer *optimizer, tess_array **gradients) {
  tess_reducer reducer = {0};
  for (int64_t i = 0; i < optimizer->count; i++) {
    tess_reducer_add(&reducer, optimizer->entries[i].parts[VALUES]->node);
  }
  tess_reducer_flush(&reducer);
  for (int64_t i = 0; i < optimizer->count; i++) {
    tess_array *gradient = tess_parameter_gradient(optimizer->entries[i].parts[VALUES]);
    gradients[i] = gradient ? tess_array_reachable(gradient) : NULL;
  }
}

tess_status tess_optimizer_step(tess_optimizer *optimizer, double learning_rate) {
  if (!optimizer) return tess_passed_null();
  tess_context *ctx = optimizer->handle.context;
  TESS_ENTER(ctx);
  TESS_TRY(TESS_CHECK_CALL(ctx, .number = &learning_rate));
  TESS_TRY(check_step(optimizer, learning_rate));
  TESS_AUTO_FREE tess_array **gradients = TESS_NEW(tess_array *, optimizer->count);
  collect_gradients(optimizer, gradients);

  tess_array *norm = tess_gradient_norm(ctx, gradients, optimizer->shares, optimizer->count);
  const double limit = optimizer->rule.clip_norm;
  tess_update update = {.gradient_scale = limit > 0 ? clipping_scale(norm, limit) : NULL,
                        .learning_rate = learning_rate};
  if (!norm || (limit > 0 && !update.gradient_scale)) return tess_passed_null();
  tess_drop(optimizer->norm);
  optimizer->norm = tess_retain(norm);
  update.step = optimizer->norm_step = ++optimizer->step;
  for (int64_t i = 0; i < optimizer->count; i++) {
    update.gradient = gradients[i];
    if (update.gradient) TESS_TRY(update_entry(optimizer, &optimizer->entries[i], update));
  }
  return TESS_OK;
}

tess_array *tess_optimizer_gradient_norm(const tess_optimizer *optimizer) {
  if (!optimizer) return tess_passed_null(), NULL;
  if (optimizer->norm) return tess_array_alias(optimizer->norm);
  return TESS_REFUSE(TESS_ERROR_ARGUMENT, "there is no gradient norm before the first step");
}
