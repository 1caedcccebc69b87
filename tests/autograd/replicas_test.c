/* Replicas of a gradient have the same bits, on a mesh where two groups of ranks sum alike. */
#include "harness/suite.h"

SUITE_MAIN

enum { MODEL = 2, MOST_COLUMNS = 70000 };

static tess_array *loss_of(tess_batch batch, void *weights) {
  tess_array *const *w = weights;
  tess_array *first = tess_sum(tess_mul(batch.inputs, w[0]), TESS_ALL_AXES);
  return tess_add(first, tess_sum(tess_mul(batch.inputs, w[1]), TESS_ALL_AXES));
}

/* For three ranks and for four. Pairing them in another way gives another sum, so a library's own
 * order shows even where it happens to be the same in both groups. */
static const float TERMS[][4] = {{0x1p24F, 1.5F, 1 - 0x1p24F}, {0x1p24F, 1.5F, 1.5F, 1 - 0x1p24F}};
static const float SUMS[] = {3, 5};

static tess_batch batch_of(tess_mesh *mesh, int64_t columns) {
  const int data = ranks / MODEL;
  tess_sharding *rows = tess_sharding_named(mesh, "data");
  tess_array *column = tess_from_host(ctx, TESS_F32, TESS_SHAPE(data, 1), TERMS[data - 3], rows);
  tess_array *x = tess_broadcast_to(column, TESS_SHAPE(data, columns));
  return (tess_batch){x, x};
}

/* Each rank reads its own replica. */
static void assert_all(tess_array *array, float expected) {
  static float values[MOST_COLUMNS];
  const int64_t count = tess_array_shape(array).dims[0];
  assert_ok(tess_to_host(array, values, (size_t)count * sizeof *values));
  for (int64_t i = 0; i < count; i++) assert_close(values[i], expected, 0);
}

/* The replicated weight would share a bucket with the split one, unless it is too large for any. */
static void check_weights(const char *axes, int64_t columns, const char *spec, bool steps) {
  tess_mesh *mesh = tess_mesh_create(ctx, axes);
  tess_array *weights[2];
  tess_optimizer *sgd = tess_sgd_create(ctx, NULL);
  for (int i = 0; i < COUNT(weights); i++) {
    tess_sharding *sharding = tess_sharding_named(mesh, i ? spec : "model");
    weights[i] = tess_zeros(ctx, TESS_F32, TESS_SHAPE(columns), sharding);
    assert_ok(tess_optimizer_add(sgd, i ? "replicated" : "split", weights[i], 0));
  }
  const tess_batch batch = batch_of(mesh, columns);
  const float sum = SUMS[ranks / MODEL - 3];
  if (steps) {
    assert_ok(tess_backward(loss_of(batch, weights)));
    assert_ok(tess_optimizer_step(sgd, 1));
    assert_all(weights[1], -sum);
  } else {
    assert_made(tess_accumulate_gradients(loss_of, batch, 0, weights));
    assert_all(tess_grad(weights[1]), sum);
  }
}

TEST(every_replica_of_a_gradient_has_the_sum_in_mesh_order) {
  assert_true(ranks == 6 || ranks == 8);
  const int64_t columns[] = {1, 300, MOST_COLUMNS};
  for (int i = 0; i < COUNT(columns); i++) {
    check_weights("data=-1,model=2", columns[i], "_", false);
    check_weights("model=2,data=-1", columns[i], "_", true);
  }
  check_weights("data=-1,model=2", 300, "data", false);
}
