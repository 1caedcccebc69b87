/* Random values in a loss function are those of the whole batch, however it is cut up. The expected
 * values come from a Philox that is written out here. */
#include <math.h>
#include <stdlib.h>

#include "harness/suite.h"

/* Some micro-batches have as many rows as another axis is long. */
enum { ROWS = 7, SEQUENCE = 3, WIDTH = 4, PER_ROW = SEQUENCE * WIDTH, SEED = 7 };

/* The first word of Philox4x32-10, from Salmon and others, "Parallel random numbers". */
static uint32_t philox(uint32_t seed, uint32_t index) {
  uint32_t words[4] = {index}, key[2] = {seed};
  for (int round = 0; round < 10; round++, key[0] += 0x9E3779B9, key[1] += 0xBB67AE85) {
    const uint64_t low = UINT64_C(0xD2511F53) * words[0], high = UINT64_C(0xCD9E8D57) * words[2];
    words[0] = (uint32_t)(high >> 32) ^ words[1] ^ key[0];
    words[1] = (uint32_t)high;
    words[2] = (uint32_t)(low >> 32) ^ words[3] ^ key[1];
    words[3] = (uint32_t)low;
  }
  return words[0];
}

static double uniform_at(int index) { return (philox(SEED, (uint32_t)index) >> 8) / 0x1p24; }
static double dropout_at(int index) { return uniform_at(index) >= 0.5 ? 2 : 0; }

TEST(the_reference_gives_the_published_answer) { assert_int_equal(philox(0, 0), 0x6627e8d5); }

static tess_array *drop(tess_array *x) { return tess_dropout(x, 0.5, SEED); }
static int64_t rows_of(tess_array *x) { return tess_array_shape(x).dims[0]; }

static tess_array *filled(tess_shape shape, double value) {
  return tess_full(ctx, TESS_F64, shape, value, tess_sharding_replicated(ctx));
}

/* Each multiplies x, of [rows, SEQUENCE, WIDTH], by random values, and may rearrange it. */
static tess_array *weight, *identity; /* ones of [SEQUENCE, WIDTH]; and [WIDTH, WIDTH] */

static tess_array *flattened(tess_array *x) { return drop(tess_reshape(x, TESS_SHAPE(-1, WIDTH))); }
static tess_array *sequence_first(tess_array *x) {
  return drop(tess_permute(x, TESS_AXES(1, 0, 2)));
}
static tess_array *rows_last(tess_array *x) {
  return drop(tess_einsum("bsw,wv->svb", x, identity));
}
static tess_array *on_a_weight(tess_array *x) { return tess_mul(x, drop(weight)); }

static tess_array *sequence_first_and_flat(tess_array *x) {
  return drop(tess_reshape(tess_permute(x, TESS_AXES(1, 0, 2)), TESS_SHAPE(-1)));
}

static tess_array *under_a_new_axis(tess_array *x) {
  x = drop(tess_mul(filled(TESS_SHAPE(2, 1, 1, 1), 1), x));
  return tess_slice(x, 0, 1, 2, 1);
}

static tess_array *stacked_twice(tess_array *x) {
  return drop(tess_concatenate((tess_array *[]){tess_mul_scalar(x, 0), x}, 2, 0));
}

static tess_array *after_reductions(tess_array *x) {
  x = tess_broadcast_to(x, TESS_SHAPE(1, 2, rows_of(x), SEQUENCE, WIDTH));
  return drop(tess_mean(tess_max(x, TESS_AXES(1)), TESS_AXES(0)));
}

static tess_array *picked_by_position(tess_array *x) {
  tess_array *places = tess_iota(ctx, TESS_I32, tess_array_shape(x), tess_array_sharding(x));
  return drop(tess_take(tess_reshape(x, TESS_SHAPE(-1)), places, 0));
}

static tess_array *split_another_way(tess_array *x) {
  return drop(tess_reshard(x, tess_sharding_split(ctx, 2)));
}

static tess_array *on_a_repeated_weight(tess_array *x) {
  return tess_mul(x, drop(tess_broadcast_to(weight, tess_array_shape(x))));
}

static tess_array *noise_like(tess_array *x) {
  tess_array *noise =
      tess_random_uniform(ctx, TESS_F32, tess_array_shape(x), SEED, tess_array_sharding(x));
  return tess_cast(noise, TESS_F64);
}

static tess_array *noisy_rows(tess_array *x) { return tess_mul(x, noise_like(x)); }
static tess_array *noisy_weight(tess_array *x) { return tess_mul(x, noise_like(weight)); }
static tess_array *noisy_columns(tess_array *x) {
  return noisy_rows(tess_permute(x, TESS_AXES(1, 0, 2)));
}

static tess_array *noise_by_shape(tess_array *x) {
  tess_array *noise =
      tess_random_uniform(ctx, TESS_F32, tess_array_shape(x), SEED, tess_sharding_split(ctx, 1));
  return tess_mul(x, tess_cast(noise, TESS_F64));
}

typedef struct layout {
  const char *name;
  tess_array *(*randomize)(tess_array *x);
  double (*value_at)(int index);
  int strides[3], offset; /* of x's elements among the random values of the whole batch */
  bool recomputes;
} layout;

#define NAMED(function) #function, function
static const layout LAYOUTS[] = {
    {NAMED(drop), dropout_at, {PER_ROW, WIDTH, 1}},
    {NAMED(flattened), dropout_at, {PER_ROW, WIDTH, 1}},
    {NAMED(sequence_first), dropout_at, {WIDTH, ROWS *WIDTH, 1}},
    {NAMED(sequence_first_and_flat), dropout_at, {WIDTH, ROWS *WIDTH, 1}},
    {NAMED(rows_last), dropout_at, {1, WIDTH *ROWS, ROWS}},
    {NAMED(under_a_new_axis), dropout_at, {PER_ROW, WIDTH, 1}, ROWS *PER_ROW},
    {NAMED(stacked_twice), dropout_at, {PER_ROW, WIDTH, 1}, ROWS *PER_ROW},
    {NAMED(after_reductions), dropout_at, {PER_ROW, WIDTH, 1}},
    {NAMED(split_another_way), dropout_at, {PER_ROW, WIDTH, 1}},
    {NAMED(picked_by_position), dropout_at, {PER_ROW, WIDTH, 1}},
    {NAMED(on_a_weight), dropout_at, {0, WIDTH, 1}},
    {NAMED(on_a_repeated_weight), dropout_at, {PER_ROW, WIDTH, 1}},
    {NAMED(noisy_rows), uniform_at, {PER_ROW, WIDTH, 1}},
    {NAMED(noisy_columns), uniform_at, {WIDTH, ROWS *WIDTH, 1}},
    {NAMED(noisy_weight), uniform_at, {0, WIDTH, 1}},
    {NAMED(noise_by_shape), uniform_at, {PER_ROW, WIDTH, 1}}};

/* The batch holds square roots, so that no two masks give one sum. */
static double expected_loss(const layout *each) {
  double sum = 0;
  for (int i = 0; i < ROWS * PER_ROW; i++) {
    const int index = each->offset + i / PER_ROW * each->strides[0] +
                      i % PER_ROW / WIDTH * each->strides[1] + i % WIDTH * each->strides[2];
    sum += sqrt(i) * each->value_at(index);
  }
  return sum / ROWS;
}

static tess_array *scale; /* a parameter of 1, whose gradient is therefore the loss */

static tess_array *block(tess_array *x, void *argument) {
  return ((const layout *)argument)->randomize(tess_mul(x, scale));
}

static tess_array *sum_for_each_row(tess_batch batch, void *argument) {
  const layout *each = argument;
  tess_array *y = each->recomputes ? tess_recompute(block, batch.inputs, argument)
                                   : block(batch.inputs, argument);
  return tess_div_scalar(tess_sum(y, TESS_ALL_AXES), (double)rows_of(batch.inputs));
}

static tess_batch batch_in(const tess_sharding *sharding) {
  weight = filled(TESS_SHAPE(SEQUENCE, WIDTH), 1);
  const double eye[WIDTH][WIDTH] = {{1}, {0, 1}, {0, 0, 1}, {0, 0, 0, 1}};
  identity =
      tess_from_host(ctx, TESS_F64, TESS_SHAPE(WIDTH, WIDTH), eye, tess_sharding_replicated(ctx));
  scale = filled(TESS_SCALAR, 1);
  assert_ok(tess_track(scale));
  tess_array *x = tess_sqrt(tess_iota(ctx, TESS_F64, TESS_SHAPE(ROWS, SEQUENCE, WIDTH), sharding));
  return (tess_batch){x, x};
}

/* One row for the first rank, none for those in the middle, and the rest for the last. */
static tess_sharding *lopsided(void) {
  tess_shape shards[8];
  for (int r = 0; r < ranks; r++) {
    shards[r] = TESS_SHAPE((r == 0) + (r == ranks - 1) * (ROWS - 1), SEQUENCE, WIDTH);
  }
  return tess_sharding_concrete(ctx, TESS_SHAPE(ROWS, SEQUENCE, WIDTH), shards, ranks, NULL);
}

TEST(every_layout_gets_the_whole_batchs_values_forward_and_backward) {
  const tess_sharding *shardings[] = {tess_sharding_split(ctx, 0), lopsided(),
                                      tess_sharding_split(ctx, 1)};
  for (int trial = 0; trial < 4 * COUNT(shardings); trial++) {
    const tess_scope scope = tess_scope_open(ctx);
    const tess_batch batch = batch_in(shardings[trial / 4]);
    for (int i = 0; i < COUNT(LAYOUTS); i++) {
      layout each = LAYOUTS[i];
      each.recomputes = (trial + trial / 4) % 2;
      const double loss =
          item_of(tess_accumulate_gradients(sum_for_each_row, batch, trial % 4, &each));
      const double gradient = item_of(tess_grad(scale)), expected = expected_loss(&each);
      CHECK(is_close(loss, expected, 1e-13) && is_close(gradient, expected, 1e-13),
            "%s, trial %d: the loss is %g and the gradient %g, not %g", each.name, trial, loss,
            gradient, expected);
      assert_ok(tess_clear_grad(scale));
    }
    tess_scope_close(scope);
  }
}

static tess_array *normal_products(tess_batch batch, void *unused) {
  (void)unused;
  tess_array *x = batch.inputs;
  tess_array *noise =
      tess_random_normal(ctx, TESS_F64, tess_array_shape(x), SEED, tess_array_sharding(x));
  return tess_mean(tess_mul(x, noise), TESS_ALL_AXES);
}

TEST(normal_values_are_those_drawn_outside_a_loss_function) {
  const tess_batch batch = batch_in(tess_sharding_split(ctx, 0));
  assert_close(item_of(tess_evaluate(normal_products, batch, 1, NULL)),
               item_of(normal_products(batch, NULL)), 1e-13);
}

static tess_array *greatest_position(tess_batch batch, void *unused) {
  (void)unused;
  tess_array *positions =
      tess_iota(ctx, TESS_F64, tess_array_shape(batch.inputs), tess_array_sharding(batch.inputs));
  return tess_max(positions, TESS_ALL_AXES);
}

TEST(iota_counts_within_the_micro_batch) {
  const tess_batch batch = batch_in(tess_sharding_replicated(ctx));
  assert_close(item_of(tess_evaluate(greatest_position, batch, 1, NULL)), PER_ROW - 1, 1e-14);
}

static tess_array *row_by_row(tess_batch batch, void *argument) {
  return tess_evaluate(sum_for_each_row, batch, 1, argument);
}

TEST(a_batch_within_a_batch_gets_the_outer_ones_values) {
  layout each = LAYOUTS[2];
  tess_array *loss = tess_evaluate(row_by_row, batch_in(tess_sharding_split(ctx, 0)), 2, &each);
  if (getenv("TESSERA_REPRODUCIBLE")) {
    assert_refused(!loss, "a batch of its own");
  } else {
    assert_close(item_of(loss), expected_loss(&each), 1e-13);
  }
}

SUITE_MAIN
