/* The rules that keep a step, and the note that records them: docs/manager.md has its form. */
#include "manager/retention.h"

#include <math.h>

#include "core/integer.h"
#include "io/manifest/json.h"

static tess_manager_step unmarked(int64_t step) {
  return (tess_manager_step){.size = sizeof(tess_manager_step), .step = step, .metric = NAN};
}

bool tess_retention_decode(tess_retention *retention, const char *note) {
  tess_retention_clear(retention);
  TESS_AUTO(json_t) record = note ? json_loads(note, 0, NULL) : NULL;
  const json_t *kept = json_object_get(record, "kept");
  for (size_t i = 0; i < json_array_size(kept); i++) {
    const json_t *object = json_array_get(kept, i);
    const json_t *metric = json_object_get(object, "metric");
    tess_manager_step *step = TESS_PUSH(retention->steps, retention->count);
    *step = unmarked(json_integer_value(json_object_get(object, "step")));
    step->for_good = json_is_true(json_object_get(object, "for_good"));
    step->best = json_is_true(json_object_get(object, "best"));
    step->metric_id = json_integer_value(json_object_get(object, "metric_id"));
    if (json_is_number(metric)) step->metric = json_number_value(metric);
  }
  return json_is_array(kept);
}

/* Unmarked steps are left out, so that most saves have the note of the one before, and can use its
 * HDF5 layout again. */
char *tess_retention_encode(const tess_retention *retention) {
  json_t *kept = json_array();
  for (int64_t i = 0; i < retention->count; i++) {
    const tess_manager_step *step = &retention->steps[i];
    const bool measured = !isnan(step->metric);
    if (!step->for_good && !measured) continue;
    json_t *object =
        json_pack("{sI sb}", "step", (json_int_t)step->step, "for_good", (int)step->for_good);
    if (measured) {
      TESS_AUTO(json_t)
      measure = json_pack("{sb sf sI}", "best", (int)step->best, "metric", step->metric,
                          "metric_id", (json_int_t)step->metric_id);
      tess_json_require(json_object_update(object, measure) == 0);
    }
    tess_json_require(json_array_append_new(kept, object) == 0);
  }
  TESS_AUTO(json_t) record = json_pack("{so}", "kept", kept);
  char *note = json_dumps(record, JSON_COMPACT);
  tess_json_require(note != NULL);
  return note;
}

void tess_retention_follow(tess_retention *retention, const tess_step_list *list, int64_t newest) {
  tess_retention present = {0};
  int64_t known = 0;
  for (int64_t i = 0; i < list->count; i++) {
    const int64_t step = list->steps[i];
    if (step > newest) continue;
    while (known < retention->count && retention->steps[known].step > step) known++;
    const bool is_known = known < retention->count && retention->steps[known].step == step;
    *TESS_PUSH(present.steps, present.count) = is_known ? retention->steps[known] : unmarked(step);
  }
  tess_retention_clear(retention);
  *retention = present;
}

static int64_t last_kept(const tess_manager_options *options) {
  return tess_most(options->keep_last, 1);
}

/* Two things show that another rule was at work: a step that these options would have removed, and
 * a series K, 2K that they would not have saved. */
static bool explains(const tess_retention *retention, const tess_manager_options *options) {
  for (int64_t i = 0; i < retention->count; i++) {
    const int64_t step = retention->steps[i].step;
    const int64_t oldest = retention->steps[retention->count - 1].step;
    if (i >= last_kept(options) && !tess_is_multiple(step, options->keep_every)) return false;
    const bool was_due =
        tess_is_multiple(oldest, options->keep_every) || oldest == options->every_steps;
    if (step - oldest == oldest && !was_due) return false;
  }
  return true;
}

bool tess_retention_presume(tess_retention *retention, const tess_manager_options *options) {
  if (explains(retention, options)) return false;
  for (int64_t i = 0; i < retention->count; i++) retention->steps[i].for_good = true;
  return true;
}

/* Of two steps with one metric the older is the better. */
static int best_first(const void *left, const void *right) {
  const tess_manager_step *a = *(tess_manager_step *const *)left;
  const tess_manager_step *b = *(tess_manager_step *const *)right;
  if (a->metric != b->metric) return a->metric < b->metric ? -1 : 1;
  return (a->step > b->step) - (a->step < b->step);
}

/* The best steps by another metric cannot be compared with these, and keep their marks. */
static void mark_best(tess_retention *retention, const tess_manager_options *options) {
  TESS_AUTO_FREE tess_manager_step **rivals = TESS_NEW(tess_manager_step *, retention->count);
  int64_t count = 0;
  for (int64_t i = 0; i < retention->count; i++) {
    tess_manager_step *step = &retention->steps[i];
    if (!isnan(step->metric) && step->metric_id == options->metric_id) rivals[count++] = step;
  }
  qsort((void *)rivals, (size_t)count, sizeof(tess_manager_step *), best_first);
  for (int64_t i = 0; i < count; i++) rivals[i]->best = i < options->keep_best;
}

tess_retention tess_retention_after(const tess_retention *retention, int64_t step, double metric,
                                    const tess_manager_options *options) {
  tess_retention after = {TESS_NEW(tess_manager_step, retention->count + 1), retention->count + 1};
  after.steps[0] = unmarked(step);
  if (isfinite(metric)) {
    after.steps[0].metric = metric;
    after.steps[0].metric_id = options->metric_id;
  }
  for (int64_t i = 0; i < after.count; i++) {
    if (i > 0) after.steps[i] = retention->steps[i - 1];
    if (tess_is_multiple(after.steps[i].step, options->keep_every)) after.steps[i].for_good = true;
  }
  if (options->keep_best > 0) mark_best(&after, options);
  return after;
}

bool tess_retention_keeps(const tess_retention *retention, int64_t index,
                          const tess_manager_options *options) {
  if (options->keep_last == 0 && options->keep_best == 0) return true;
  const tess_manager_step *step = &retention->steps[index];
  return index < last_kept(options) || step->for_good || step->best;
}
