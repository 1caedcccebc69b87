/* Micro-batches, and the sums of gradients that follow them. */
#include "harness/suite.h"

enum { ROWS = 11, WIDTH = 7 };

typedef struct regression {
  tess_array *weights;
  int passes;
  int64_t most_rows; /* of this rank's, in any pass */
} regression;

static tess_array *mean_error(tess_batch batch, void *argument) {
  regression *model = argument;
  tess_tile tile;
  assert_ok(tess_array_tile(batch.inputs, &tile));
  model->passes++;
  if (tile.shape.dims[0] > model->most_rows) model->most_rows = tile.shape.dims[0];
  return tess_mean(tess_sub(tess_matmul(batch.inputs, model->weights), batch.targets),
                   TESS_ALL_AXES);
}

static regression ones(void) {
  const regression model = {
      tess_full(ctx, TESS_F64, TESS_SHAPE(WIDTH), 1, tess_sharding_replicated(ctx))};
  assert_ok(tess_track(model.weights));
  return model;
}

static tess_batch counting_batch(const tess_sharding *sharding) {
  tess_array *inputs = tess_iota(ctx, TESS_F64, TESS_SHAPE(ROWS, WIDTH), sharding);
  return (tess_batch){inputs, tess_iota(ctx, TESS_F64, TESS_SHAPE(ROWS), sharding)};
}

TEST(uneven_micro_batches_give_the_whole_batchs_mean_and_gradient) {
  const tess_sharding *shardings[] = {tess_sharding_split(ctx, 0), tess_sharding_replicated(ctx),
                                      tess_sharding_single(ctx, ranks - 1)};
  const int64_t sizes[] = {0, 1, 3, INT64_MAX};
  for (int s = 0; s < 3; s++) {
    const int64_t held = s == 0 ? (ROWS + ranks - 1) / ranks : ROWS;
    for (int m = 0; m < 4; m++) {
      regression model = ones();
      tess_array *loss =
          tess_accumulate_gradients(mean_error, counting_batch(shardings[s]), sizes[m], &model);
      assert_close(item_of(loss), 38 * WIDTH - 5, 1e-14);
      double gradient[WIDTH];
      assert_ok(tess_to_host(tess_grad(model.weights), gradient, sizeof gradient));
      for (int i = 0; i < WIDTH; i++) assert_close(gradient[i], 35 + i, 1e-14);
      const int64_t at_once = m == 0 || sizes[m] > held ? held : sizes[m];
      assert_int_equal(most_over_ranks(model.most_rows), at_once);
      assert_int_equal(model.passes, (held + at_once - 1) / at_once);
    }
  }
}

TEST(evaluation_keeps_no_tape_and_moves_no_row) {
  regression model = ones();
  const tess_batch batch = counting_batch(tess_sharding_split(ctx, 0));
  const int64_t moves = counters_now().moves;
  tess_array *loss = tess_evaluate(mean_error, batch, 2, &model);
  assert_int_equal(counters_now().moves - moves, ranks > 1 ? model.passes : 0); /* the means */
  assert_close(item_of(loss), 38 * WIDTH - 5, 1e-14);
  assert_close(item_of(tess_norm(tess_grad(model.weights), TESS_ALL_AXES)), 0, 0);
}

enum { PARAMETERS = 40 };

/* Parameter i's gradient is (i + 1) * iota, in terms that the ranks along x each hold some of. */
static tess_array *weighted_sum(tess_batch batch, void *argument) {
  tess_array **parameters = argument;
  tess_array *total = NULL;
  for (int i = 0; i < PARAMETERS; i++) {
    tess_array *p = parameters[i];
    const tess_dtype dtype = tess_array_dtype(p);
    tess_array *iota = tess_iota(ctx, dtype, tess_array_shape(p), tess_array_sharding(p));
    tess_array *rows = tess_mul(tess_cast(batch.inputs, dtype), p);
    tess_array *part = tess_cast(tess_sum(tess_mul(rows, iota), TESS_ALL_AXES), TESS_F64);
    part = tess_mul_scalar(part, (i + 1) / 4.0);
    total = i ? tess_add(total, part) : part;
  }
  return total;
}

TEST(small_gradients_of_any_split_share_moves_and_large_ones_go_alone) {
  tess_mesh *mesh = tess_mesh_create(ctx, ranks % 2 ? "x=-1,y=1" : "x=-1,y=2");
  const char *specs[] = {"_", "y", ranks % 2 ? "y[5]" : "y[1,4]"};
  tess_array *parameters[PARAMETERS];
  for (int i = 0; i < PARAMETERS; i++) {
    const int64_t extent = i == 0 ? 70000 : i % 3 == 2 ? 5 : i % 7 + 1;
    parameters[i] = tess_zeros(ctx, i % 2 ? TESS_F32 : TESS_F64, TESS_SHAPE(extent),
                               tess_sharding_named(mesh, specs[i % 3]));
    assert_ok(tess_track(parameters[i]));
  }
  tess_array *rows = tess_full(ctx, TESS_F64, TESS_SHAPE(4, 1), 1, tess_sharding_named(mesh, "x"));
  for (int times = 1; times <= 2; times++) {
    assert_made(tess_accumulate_gradients(weighted_sum, (tess_batch){rows, rows}, 0, parameters));
    for (int i = 0; i < PARAMETERS; i++) {
      const int64_t moves = counters_now().moves;
      tess_array *gradient = tess_grad(parameters[i]);
      assert_int_equal(counters_now().moves, moves); /* its sum was begun in the pass */
      tess_array *iota = tess_iota(ctx, tess_array_dtype(gradient), tess_array_shape(gradient),
                                   tess_array_sharding(gradient));
      tess_array *errors = tess_sub(gradient, tess_mul_scalar(iota, times * (i + 1)));
      assert_close(item_of(tess_norm(errors, TESS_ALL_AXES)), 0, 0);
    }
  }
}

static tess_array *mean_by_weights(tess_batch batch, void *unused) {
  (void)unused;
  return tess_mean(tess_mul(batch.targets, batch.extras[0]), TESS_ALL_AXES);
}

TEST(extras_are_cut_as_the_rows_are) {
  tess_batch batch = counting_batch(tess_sharding_split(ctx, 0));
  tess_array *weights = tess_add_scalar(batch.targets, 1);
  batch.extras = &weights;
  batch.extra_count = 1;
  assert_close(item_of(tess_evaluate(mean_by_weights, batch, 2, NULL)), (385. + 55) / ROWS, 1e-13);
}

static tess_array *fail_with_words(tess_batch batch, void *words) {
  (void)batch;
  tess_fail(TESS_ERROR_ARGUMENT, "%s", (char *)words);
  return NULL;
}

TEST(misuse_is_refused) {
  regression model = ones();
  const tess_batch batch = counting_batch(tess_sharding_split(ctx, 0));
  assert_refused(!tess_accumulate_gradients(fail_with_words, batch, 1, "my own"), "my own");
  assert_refused(!tess_evaluate(mean_error, batch, -1, &model), "-1 rows");
  assert_refused(!tess_evaluate(NULL, batch, 0, NULL), "function is NULL");
  assert_refused(!tess_evaluate(mean_error, (tess_batch){batch.inputs, model.weights}, 0, &model),
                 "[11, 7] and targets [7]");
  tess_array *elsewhere = tess_reshard(batch.targets, tess_sharding_single(ctx, 0));
  assert_refused(!tess_evaluate(mean_error, (tess_batch){batch.inputs, elsewhere}, 0, &model),
                 "one sharding");
  tess_batch more = {batch.inputs, batch.targets, NULL, 1};
  assert_refused(!tess_evaluate(mean_error, more, 0, &model), "no list of 1 extras");
  more.extras = &model.weights;
  assert_refused(!tess_evaluate(mean_error, more, 0, &model), "[11, 7] and extras [7]");
}

SUITE_MAIN
