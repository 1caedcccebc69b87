/* The loss is the mean of x W for a batch of ones, so every gradient is the same constant, and
 * AdamW moves each weight by the learning rate a step. */
#include "io/allocation_job.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 4, WIDTH = 6, FILLER_ROWS = 3, FILLER_COLUMNS = 400 };
static const double RATE = 0.125;

/* Nothing here outlives the test, so it does not wait for the disk. */
__attribute__((visibility("default"))) int fsync(int descriptor);
int fsync(int descriptor) { return descriptor < 0 ? -1 : 0; }

static tess_array *loss_of(tess_batch batch, void *self) {
  return tess_mean(tess_matmul(batch.inputs, ((job *)self)->weight), TESS_ALL_AXES);
}

static tess_status train(job *self) {
  double loss = 0;
  TESS_TRY(tess_item(tess_accumulate_gradients(loss_of, self->batch, 1, self), &loss));
  TESS_TRY(tess_optimizer_step(self->optimizer, RATE));
  self->step++;
  return tess_reshard_into(self->filler, tess_add_scalar(self->filler, 1));
}

/* No segment that the pool has is large enough. */
static tess_status train_with_more_memory(job *self) {
  TESS_TRY(tess_status_of(
      tess_zeros(ctx, TESS_U8, TESS_SHAPE(ranks, 3 << 20), tess_sharding_split(ctx, 0))));
  return train(self);
}

static tess_status save(job *self) { return tess_save(self->state, self->latest, NULL); }

static tess_status save_in_background(job *self) {
  TESS_TRY(tess_save_begin(self->state, self->latest, NULL));
  for (bool done = false; !done;) TESS_TRY(tess_save_poll(self->state, &done));
  return TESS_OK;
}

static tess_status save_by_manager(job *self) {
  bool due = false;
  TESS_TRY(tess_manager_save(self->manager, self->step));
  TESS_TRY(tess_manager_poll(self->manager, self->step, &due));
  return tess_manager_wait(self->manager);
}

static tess_status restore(job *self) { return tess_restore(self->state, self->latest, NULL); }

static tess_status resume(job *self) {
  int64_t step = 0;
  return tess_status_of(tess_manager_open(self->state, self->steps, &step, NULL));
}

static tess_status export_and_import(job *self) {
  TESS_TRY(tess_save(self->state, self->exported, NULL));
  return tess_restore(self->state, self->exported, NULL);
}

const activity activities[] = {
    {"a training step", train_with_more_memory, 3},
    {"a save", save, 2, SAVES_LATEST},
    {"a background save", save_in_background, 2, SAVES_LATEST},
    {"a manager's save", save_by_manager, 2, SAVES_A_STEP},
    {"a manager's background save", save_by_manager, 2, SAVES_A_STEP, true},
    {"a restore", restore, 1},
    {"a resume", resume, 1},
    {"an export and import of safetensors", export_and_import, 2}};
const int activity_count = COUNT(activities);

static void build(job *self, const char *folder) {
  *self = (job){0};
  snprintf(self->folder, sizeof self->folder, "%s", folder);
  snprintf(self->latest, sizeof self->latest, "%s/latest.h5", self->folder);
  snprintf(self->exported, sizeof self->exported, "%s/exported.safetensors", self->folder);
  snprintf(self->steps, sizeof self->steps, "%s/steps", self->folder);
  self->weight = tess_zeros(ctx, TESS_F32, TESS_SHAPE(WIDTH, WIDTH), tess_sharding_replicated(ctx));
  self->filler = tess_zeros(ctx, TESS_F32, TESS_SHAPE(FILLER_ROWS, FILLER_COLUMNS),
                            tess_sharding_split(ctx, 1));
  tess_array *ones =
      tess_full(ctx, TESS_F32, TESS_SHAPE(ROWS, WIDTH), 1, tess_sharding_split(ctx, 0));
  self->batch = (tess_batch){ones, ones};
  self->optimizer = tess_adamw_create(ctx, NULL);
  self->state = tess_state_create(ctx);
  assert_ok(tess_optimizer_add(self->optimizer, "weight", self->weight, 0));
  assert_ok(tess_state_add(self->state, "model/weight", self->weight));
  /* Another dtype takes it through the staging buffers, on one rank too. */
  assert_ok(tess_state_add_with(self->state, "filler", self->filler,
                                TESS_OPTIONS(tess_entry_options, .dtype = TESS_F64)));
  assert_ok(tess_state_add_integer(self->state, "step", &self->step));
  assert_ok(tess_optimizer_register(self->optimizer, self->state, "optimizer"));
}

void job_prepare(job *self, const char *folder, const activity *next) {
  int64_t resumed = 0;
  build(self, folder);
  self->manager = tess_manager_open(self->state, self->steps, &resumed,
                                    TESS_OPTIONS(tess_manager_options, .keep_last = 1,
                                                 .background = next->manages_in_background));
  assert_made(self->manager);
  assert_int_equal(resumed, 0);
  assert_ok(train(self));
  assert_ok(save(self));
  assert_ok(save_by_manager(self));
  assert_ok(train(self));
  assert_ok(tess_trim(ctx));
}

static void assert_all(tess_array *array, double value) {
  assert_close(item_of(tess_min(array, TESS_ALL_AXES)), value, 1e-5);
  assert_close(item_of(tess_max(array, TESS_ALL_AXES)), value, 1e-5);
}

void job_assert_at_step(const job *self, int64_t step) {
  assert_int_equal(self->step, step);
  assert_all(self->filler, (double)step);
  assert_all(self->weight, -RATE * (double)step);
}

/* Gives the file's step, as Tessera and as HDF5 itself read it. */
static int64_t assert_file_sound(job *reader, const char *path) {
  assert_ok(tess_file_verify(tess_file_open(ctx, path, NULL), NULL, NULL));
  assert_ok(tess_restore(reader->state, path, TESS_OPTIONS(tess_restore_options, .exact = 1)));
  const int64_t step = reader->step;
  job_assert_at_step(reader, step);
  tess_file *plain = tess_file_open(ctx, path, TESS_OPTIONS(tess_file_options, .format = "hdf5"));
  assert_ok(tess_file_restore(plain, reader->state, NULL));
  job_assert_at_step(reader, step);
  return step;
}

static void assert_step_possible(int64_t step, bool saves_here, bool succeeded) {
  assert_in_range(step, saves_here && succeeded ? 2 : 1, saves_here ? 2 : 1);
}

void job_assert_folder_sound(const char *folder, const activity *last, bool succeeded) {
  const tess_scope scope = tess_scope_open(ctx);
  job reader;
  build(&reader, folder);
  assert_step_possible(assert_file_sound(&reader, reader.latest), last->saves == SAVES_LATEST,
                       succeeded);
  char pattern[700];
  glob_t found;
  snprintf(pattern, sizeof pattern, "%s/*.damaged*", reader.steps);
  assert_int_equal(glob(pattern, 0, NULL, &found), GLOB_NOMATCH);
  globfree(&found);
  snprintf(pattern, sizeof pattern, "%s/step-*.h5", reader.steps);
  assert_int_equal(glob(pattern, 0, NULL, &found), 0);
  int64_t newest = 0;
  for (size_t i = 0; i < found.gl_pathc; i++)
    newest = assert_file_sound(&reader, found.gl_pathv[i]);
  globfree(&found);
  assert_step_possible(newest, last->saves == SAVES_A_STEP, succeeded);
  tess_scope_close(scope);
}
