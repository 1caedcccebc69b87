/* AdamW, as one kernel call for each parameter. */
#include <math.h>

#include "core/options.h"
#include "train/optimizer.h"

static tess_status apply(const tess_update_rule *rule, const tess_update *update) {
  const tess_array *scale = update->gradient_scale;
  const tess_adamw_update call = {.dtype = update->parameter->dtype,
                                  .count = update->parameter->count,
                                  .parameter = update->parameter->data,
                                  .first_moment = update->moments[0]->data,
                                  .second_moment = update->moments[1]->data,
                                  .gradient = update->gradient->data,
                                  .gradient_scale = scale ? (const double *)scale->data : NULL,
                                  .learning_rate = update->learning_rate,
                                  .beta1 = rule->adamw.beta1,
                                  .beta2 = rule->adamw.beta2,
                                  .epsilon = rule->adamw.epsilon,
                                  .weight_decay = update->weight_decay,
                                  .step = update->step};
  TESS_LAUNCH(tess_context_of(update->parameter), adamw, &call);
  return TESS_OK;
}

tess_optimizer *tess_adamw_create(tess_context *ctx, const tess_adamw_options *given) {
  TESS_TRY_HANDLE(tess_context_check(ctx));
  TESS_CATCH(ctx, NULL);
  tess_adamw_options options = tess_adamw_defaults();
  if (given) TESS_TRY_HANDLE(TESS_READ_OPTIONS(tess_adamw_options, &options, given));
  TESS_TRY_HANDLE(tess_optimizer_check_range("beta1", options.beta1, 1));
  TESS_TRY_HANDLE(tess_optimizer_check_range("beta2", options.beta2, 1));
  TESS_TRY_HANDLE(tess_optimizer_check_range("epsilon", options.epsilon, INFINITY));
  if (options.epsilon == 0) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "the optimiser's epsilon is 0, so a gradient of 0 would give NaN: start "
                       "from tess_adamw_defaults()");
  }
  const tess_update_rule rule = {.moments = {"first_moment", "second_moment"},
                                 .adamw = options,
                                 .clip_norm = options.clip_norm,
                                 .reads_step = true,
                                 .apply = apply};
  return tess_optimizer_create(ctx, &rule);
}
