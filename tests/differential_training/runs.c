/* test_training_runs RUNS.json RESULTS.json: does the runs that training_test.py describes.
 *
 * A run is a chain of jobs, each of which resumes from the checkpoint of the one before. A job
 * takes the first few ranks, so one launch serves every rank count. */
#include <stdlib.h>
#include <string.h>
#include <tessera/mpi.h>

#include "harness/check.h"
#include "model.h"

enum { MOST_RANKS = 6, MOST_ELEMENTS = 512 };

/* The first so many ranks, with a context for each mode once one is needed. */
typedef struct team {
  MPI_Comm comm;
  tess_context *contexts[2];
} team;

typedef struct job {
  const json_t *description;
  MPI_Comm comm;
  tess_context *ctx;
  tess_mesh *mesh;
  model net;
  tess_optimizer *optimizer;
  tess_loader *loader;
  tess_loader_position position;
  int64_t replicas, drifted_replicas;
} job;

typedef struct held_tile {
  int64_t origin[TESS_MAX_DIMS], bytes;
  char values[MOST_ELEMENTS * sizeof(double)];
} held_tile;

/* By MPI itself, since a move would read just one of the replicas. */
static void compare_replicas(job *work, tess_array *array) {
  static held_tile mine, all[MOST_RANKS];
  tess_tile tile;
  assert_ok(tess_array_tile(array, &tile));
  mine.bytes = tile.held ? tess_shape_count(tile.shape) * tess_dtype_size(tile.dtype) : 0;
  assert_true(tile.on_host && mine.bytes <= (int64_t)sizeof mine.values);
  memcpy(mine.origin, tile.origin, sizeof mine.origin);
  if (mine.bytes > 0) memcpy(mine.values, tile.data, (size_t)mine.bytes);
  MPI_Gather(&mine, sizeof mine, MPI_BYTE, all, sizeof mine, MPI_BYTE, 0, work->comm);
  const size_t origin_bytes = (size_t)tile.shape.ndim * sizeof *tile.origin;
  for (const held_tile *a = all; tess_rank(work->ctx) == 0 && a < all + tess_rank_count(work->ctx);
       a++) {
    for (const held_tile *b = all; b < a; b++) {
      if (a->bytes == 0 || b->bytes == 0 || memcmp(a->origin, b->origin, origin_bytes) != 0)
        continue;
      work->replicas++;
      work->drifted_replicas += memcmp(a->values, b->values, (size_t)a->bytes) != 0;
    }
  }
}

static json_t *values_of(tess_array *array) {
  double values[MOST_ELEMENTS];
  assert_made(array);
  const int64_t count = tess_shape_count(tess_array_shape(array));
  assert_true(count <= MOST_ELEMENTS);
  assert_ok(tess_to_host(tess_cast(tess_detach(array), TESS_F64), values,
                         (size_t)count * sizeof *values));
  json_t *list = json_array();
  for (int64_t i = 0; i < count; i++) {
    json_t *number = json_real(values[i]); /* NULL unless it is finite */
    json_array_append_new(list, number ? number : json_null());
  }
  return list;
}

static tess_array *create_parameter(const job *work, size_t index) {
  const json_t *description = item_in(work->net.run, "parameters", index);
  tess_shape shape = {.ndim = (int)length_of(description, "shape")};
  for (int axis = 0; axis < shape.ndim; axis++) {
    shape.dims[axis] = json_integer_value(item_in(description, "shape", (size_t)axis));
  }
  double values[MOST_ELEMENTS];
  assert_true(tess_shape_count(shape) <= MOST_ELEMENTS);
  for (size_t i = 0; i < length_of(description, "values"); i++) {
    values[i] = json_number_value(item_in(description, "values", i));
  }
  const char *spec = json_string_value(item_in(work->description, "specs", index));
  tess_array *wide =
      tess_from_host(work->ctx, TESS_F64, shape, values, tess_sharding_named(work->mesh, spec));
  return tess_cast(wide, flag_of(work->net.run, "single") ? TESS_F32 : TESS_F64);
}

static tess_optimizer *create_optimizer(tess_context *ctx, const json_t *run) {
  const double momentum = real_of(run, "momentum"), clip_norm = real_of(run, "clip_norm");
  if (!flag_of(run, "adamw")) {
    return tess_sgd_create(
        ctx, TESS_OPTIONS(tess_sgd_options, .momentum = momentum, .clip_norm = clip_norm));
  }
  return tess_adamw_create(
      ctx, TESS_OPTIONS(tess_adamw_options, .beta1 = momentum, .beta2 = real_of(run, "beta2"),
                        .epsilon = real_of(run, "epsilon"), .clip_norm = clip_norm));
}

static tess_manager *resume(job *work) {
  const json_t *run = work->net.run;
  tess_state *state = tess_state_create(work->ctx);
  work->mesh = tess_mesh_create(work->ctx, text_of(work->description, "mesh"));
  work->optimizer = create_optimizer(work->ctx, run);
  for (size_t i = 0; i < length_of(run, "parameters"); i++) {
    const json_t *description = item_in(run, "parameters", i);
    const char *name = text_of(description, "name");
    tess_array *values = work->net.parameters[i] = create_parameter(work, i);
    assert_ok(tess_state_add(state, name, values));
    if (!json_is_true(item_in(work->description, "trained", i))) continue;
    assert_ok(tess_optimizer_add(work->optimizer, name, values, real_of(description, "decay")));
  }
  assert_ok(tess_optimizer_register(work->optimizer, state, "optimizer"));
  assert_ok(tess_state_add_position(state, "data", &work->position));
  work->loader =
      tess_loader_open(work->ctx, text_of(run, "tokens"), integer_of(work->description, "batch"),
                       integer_of(run, "sequence"), NULL);
  int64_t step;
  tess_manager *manager = tess_manager_open(state, text_of(run, "folder"), &step, NULL);
  assert_made(manager);
  assert_int_equal(step + 1, integer_of(item_in(work->description, "steps", 0), "number"));
  return manager;
}

/* A token counts if it is at least `least`. */
static json_t *learn_from_batch(job *work, double least) {
  const tess_sharding *rows =
      tess_sharding_named(work->mesh, text_of(work->description, "batch_spec"));
  tess_batch batch = tess_loader_next(work->loader, &work->position, 0, rows);
  tess_array *mask = tess_clip(tess_add_scalar(batch.targets, 1 - least), 0, 1);
  batch.extras = &mask;
  batch.extra_count = 1;
  tess_array *loss = tess_accumulate_gradients(
      model_loss, batch, integer_of(work->description, "micro_batch"), &work->net);
  assert_made(loss);
  compare_replicas(work, loss);
  json_t *result = json_object();
  json_object_set_new(result, "inputs", values_of(batch.inputs));
  json_object_set_new(result, "targets", values_of(batch.targets));
  json_object_set_new(result, "loss", values_of(loss));
  return result;
}

static json_t *take_step(job *work, const json_t *step) {
  const tess_scope scope = tess_scope_open(work->ctx);
  work->net.step = step;
  json_t *batches = json_array();
  for (size_t i = 0; i < length_of(step, "least_tokens"); i++) {
    json_array_append_new(
        batches, learn_from_batch(work, json_number_value(item_in(step, "least_tokens", i))));
  }
  assert_ok(tess_optimizer_step(work->optimizer, real_of(step, "rate")));
  json_t *norm = values_of(tess_optimizer_gradient_norm(work->optimizer));
  tess_scope_close(scope);
  return json_pack("{so so}", "batches", batches, "norm", norm);
}

static json_t *run_job(team *ranks, const json_t *run, const json_t *description) {
  const bool reproducible = flag_of(description, "reproducible");
  tess_context **ctx = &ranks->contexts[reproducible];
  if (!*ctx)
    *ctx =
        tess_init_mpi(ranks->comm, TESS_OPTIONS(tess_init_options, .reproducible = reproducible));
  assert_made(*ctx);
  const tess_scope scope = tess_scope_open(*ctx);
  job work = {description, ranks->comm, *ctx, .net.run = run};
  tess_manager *manager = resume(&work);
  json_t *steps = json_array(), *weights = json_array();
  for (size_t i = 0; i < length_of(description, "steps"); i++) {
    json_array_append_new(steps, take_step(&work, item_in(description, "steps", i)));
  }
  for (size_t i = 0; i < length_of(run, "parameters"); i++) {
    compare_replicas(&work, work.net.parameters[i]);
    json_array_append_new(weights, values_of(work.net.parameters[i]));
  }
  assert_ok(tess_manager_save(manager, integer_of(work.net.step, "number")));
  tess_scope_close(scope);
  return json_pack("{so so sI sI}", "steps", steps, "weights", weights, "replicas",
                   (json_int_t)work.replicas, "drifted_replicas",
                   (json_int_t)work.drifted_replicas);
}

int main(int argc, char **argv) {
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  tess_context *world = tess_init(&argc, &argv, NULL);
  assert_made(world);
  assert_true(argc == 3 && tess_rank_count(world) == MOST_RANKS);
  const int rank = tess_rank(world);
  team teams[MOST_RANKS] = {0};
  for (int last = 0; last < MOST_RANKS; last++) {
    MPI_Comm_split(MPI_COMM_WORLD, rank <= last ? 0 : MPI_UNDEFINED, rank, &teams[last].comm);
  }
  json_t *runs = json_load_file(argv[1], 0, NULL), *results = json_array();
  assert_non_null(runs);
  for (size_t i = 0; i < json_array_size(runs); i++) {
    const json_t *run = json_array_get(runs, i);
    json_t *jobs = json_array();
    for (size_t j = 0; j < length_of(run, "jobs"); j++) {
      const json_t *description = item_in(run, "jobs", j);
      const int64_t count = integer_of(description, "ranks");
      if (rank < count) json_array_append_new(jobs, run_job(&teams[count - 1], run, description));
      assert_ok(tess_barrier(world)); /* where idle ranks sleep */
    }
    json_array_append_new(results, jobs);
  }
  if (rank == 0) assert_int_equal(json_dump_file(results, argv[2], 0), 0);
  json_decref(results);
  json_decref(runs);
  for (team *each = teams + rank; each < teams + MOST_RANKS; each++) {
    for (int mode = 0; mode < 2; mode++) {
      if (each->contexts[mode]) assert_ok(tess_finalize(each->contexts[mode]));
    }
    MPI_Comm_free(&each->comm);
  }
  return tess_finalize(world) != TESS_OK;
}
