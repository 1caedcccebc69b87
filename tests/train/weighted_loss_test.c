/* Micro-batches that count for as much as their weights, and not their rows. */
#include <math.h>

#include "harness/suite.h"

enum { ROWS = 4, WIDTH = 4 };

typedef struct model {
  tess_array *w; /* [WIDTH] */
} model;

static model ones(tess_dtype dtype, const tess_sharding *sharding) {
  const model made = {tess_full(ctx, dtype, TESS_SHAPE(WIDTH), 1, sharding)};
  assert_ok(tess_track(made.w));
  return made;
}

/* The targets are the mask. */
static tess_array *masked_mean(tess_batch batch, void *argument) {
  const model *net = argument;
  const tess_dtype dtype = tess_array_dtype(net->w);
  tess_array *products = tess_mul(tess_cast(batch.inputs, dtype), net->w);
  tess_array *sum = tess_sum(tess_mul(products, tess_cast(batch.targets, dtype)), TESS_ALL_AXES);
  return tess_weighted_loss(sum, tess_sum(batch.targets, TESS_ALL_AXES));
}

/* Rows of 10s and of 1s in turn. Each keeps as many of its first values as `kept` says. */
static tess_batch batch_keeping(const int kept[ROWS]) {
  double values[ROWS][WIDTH];
  int32_t mask[ROWS][WIDTH];
  for (int i = 0; i < ROWS * WIDTH; i++) {
    values[i / WIDTH][i % WIDTH] = i / WIDTH % 2 ? 1 : 10;
    mask[i / WIDTH][i % WIDTH] = i % WIDTH < kept[i / WIDTH];
  }
  const tess_sharding *rows = tess_sharding_split(ctx, 0);
  return (tess_batch){tess_from_host(ctx, TESS_F64, TESS_SHAPE(ROWS, WIDTH), values, rows),
                      tess_from_host(ctx, TESS_I32, TESS_SHAPE(ROWS, WIDTH), mask, rows)};
}

static double summed_gradient(const model *net) {
  return item_of(tess_sum(tess_cast(tess_grad(net->w), TESS_F64), TESS_ALL_AXES));
}

static const struct {
  int kept[ROWS];
  double mean;
} MASKS[] = {{{1, 4, 1, 4}, 2.8}, {{0, 4, 1, 0}, 2.8}, {{0, 0, 0, 3}, 1},
             {{2, 0, 0, 0}, 10},  {{0, 0, 0, 0}, 0},   {{4, 4, 4, 4}, 5.5}};

TEST(the_loss_and_the_gradient_are_the_whole_batchs_and_add_to_an_earlier_one) {
  const tess_sharding *shardings[] = {tess_sharding_replicated(ctx), tess_sharding_split(ctx, 0),
                                      tess_sharding_single(ctx, ranks - 1)};
  for (int trial = 0; trial < 4 * COUNT(shardings); trial++) {
    model net = ones(TESS_F64, shardings[trial / 4]);
    double so_far = 0;
    for (int i = 0; i < COUNT(MASKS); i++) {
      const tess_batch batch = batch_keeping(MASKS[i].kept);
      const double mean = MASKS[i].mean;
      assert_close(item_of(tess_evaluate(masked_mean, batch, trial % 4, &net)), mean, 1e-14);
      assert_close(item_of(tess_accumulate_gradients(masked_mean, batch, trial % 4, &net)), mean,
                   1e-14);
      so_far += mean;
      /* Reading a gradient does its pending sum, so some are left unread. */
      if (i % 2) assert_close(summed_gradient(&net), so_far, 1e-14);
    }
  }
}

TEST(outside_a_loss_function_it_is_a_quotient) {
  for (int i = 0; i < COUNT(MASKS); i++) {
    model net = ones(TESS_F64, tess_sharding_replicated(ctx));
    tess_array *loss = masked_mean(batch_keeping(MASKS[i].kept), &net);
    assert_close(item_of(loss), MASKS[i].mean, 1e-14);
    assert_ok(tess_backward(loss));
    assert_close(summed_gradient(&net), MASKS[i].mean, 1e-14);
  }
}

typedef struct closure {
  tess_batch batch;
  model *net;
} closure;

static tess_array *of_closure(tess_array *inputs, void *argument) {
  const closure *all = argument;
  return masked_mean((tess_batch){inputs, all->batch.targets}, all->net);
}

static tess_array *recomputed_once(tess_array *inputs, void *argument) {
  return tess_recompute(of_closure, inputs, argument);
}

/* The mean of w is added, and counts once. */
static tess_array *recomputed_twice_with_a_penalty(tess_batch batch, void *net) {
  static closure all;
  all = (closure){batch, net};
  tess_array *mean = tess_recompute(recomputed_once, batch.inputs, &all);
  return tess_add(mean, tess_mean(all.net->w, TESS_ALL_AXES));
}

TEST(it_may_be_recomputed_and_added_to) {
  model net = ones(TESS_F64, tess_sharding_replicated(ctx));
  assert_ok(tess_backward(tess_sum(net.w, TESS_ALL_AXES)));
  const tess_batch batch = batch_keeping(MASKS[1].kept);
  assert_close(item_of(tess_accumulate_gradients(recomputed_twice_with_a_penalty, batch, 1, &net)),
               3.8, 1e-14);
  assert_close(summed_gradient(&net), WIDTH + 3.8, 1e-14);
}

/* Each of its rows stands for a million tokens, so the gradient of the sum would overflow f16. */
static tess_array *over_many_tokens(tess_batch batch, void *argument) {
  tess_array *products = tess_mul(tess_cast(batch.inputs, TESS_F16), ((model *)argument)->w);
  tess_array *counts = tess_mul_scalar(tess_cast(batch.targets, TESS_F32), 1e6);
  tess_array *sum = tess_sum(tess_mul(tess_cast(products, TESS_F32), counts), TESS_ALL_AXES);
  return tess_weighted_loss(sum, tess_sum(counts, TESS_ALL_AXES));
}

TEST(a_large_weight_does_not_overflow_16_bits) {
  model net = ones(TESS_F16, tess_sharding_replicated(ctx));
  tess_array *loss =
      tess_accumulate_gradients(over_many_tokens, batch_keeping(MASKS[0].kept), 1, &net);
  assert_close(item_of(loss), 2.8, 1e-6);
  assert_close(summed_gradient(&net), 2.8, 2e-3);
}

static tess_array *plain_mean(tess_batch batch, void *unused) {
  (void)unused;
  return tess_mean(batch.inputs, TESS_ALL_AXES);
}

/* Added in bf16, 1/600 stops counting once the sum reaches 0.5. */
TEST(the_micro_batches_losses_are_added_in_f32) {
  tess_array *rows = tess_full(ctx, TESS_BF16, TESS_SHAPE(600), 1, tess_sharding_replicated(ctx));
  tess_array *loss = tess_evaluate(plain_mean, (tess_batch){rows, rows}, 1, NULL);
  assert_int_equal(tess_array_dtype(loss), TESS_BF16);
  assert_close(item_of(loss), 1, 0);
}

TEST(the_host_never_waits_for_the_device) {
  model net = ones(TESS_F32, tess_sharding_replicated(ctx));
  const tess_batch batch = batch_keeping(MASKS[0].kept);
  const int64_t waits = counters_now().device_waits;
  assert_made(tess_accumulate_gradients(masked_mean, batch, 1, &net));
  assert_int_equal(counters_now().device_waits, waits);
}

static tess_array *weighed_twice(tess_batch batch, void *net) {
  return masked_mean(batch, net) ? masked_mean(batch, net) : NULL;
}

static tess_array *weighed_only_at_first(tess_batch batch, void *calls) {
  tess_array *mean = plain_mean(batch, NULL);
  return (*(int *)calls)++ ? mean : tess_weighted_loss(mean, mean);
}

TEST(misuse_is_refused) {
  model net = ones(TESS_F64, tess_sharding_replicated(ctx));
  const tess_batch batch = batch_keeping(MASKS[0].kept);
  assert_refused(!tess_evaluate(weighed_twice, batch, 1, &net), "one weight");
  tess_array *rows =
      tess_iota(ctx, TESS_F64, TESS_SHAPE(2 * (int64_t)ranks), tess_sharding_split(ctx, 0));
  assert_refused(!tess_evaluate(weighed_only_at_first, (tess_batch){rows, rows}, 1, &(int){0}),
                 "and not for others");
  tess_array *one = tess_mean(net.w, TESS_ALL_AXES);
  assert_refused(!tess_weighted_loss(one, net.w), "not shape [4]");
  assert_refused(!tess_weighted_loss(batch.targets, one), "takes floats");
  assert_true(isnan(item_of(tess_weighted_loss(one, tess_neg(one)))));
}

SUITE_MAIN
