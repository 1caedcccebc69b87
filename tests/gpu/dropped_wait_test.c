/* The emulation has teeth for Tessera's own waits: with one dropped, a reshard goes wrong. */
#include <stdlib.h>

#include "array/context.h"
#include "harness/suite.h"

enum { SIDE = 24 };

static void (*real_follow)(tess_backend *self, tess_queue *queue, tess_event *event);
static const tess_queue *careless_queue;

static void follow_unless_careless(tess_backend *self, tess_queue *queue, tess_event *event) {
  if (queue != careless_queue) real_follow(self, queue, event);
}

/* Each reshard moves new values, so that a stale buffer cannot pass for the right one. */
static bool reshard_is_right(const tess_queue *careless) {
  static int turn;
  const tess_scope scope = tess_scope_open(ctx);
  const tess_shape shape = TESS_SHAPE(SIDE, SIDE);
  tess_backend *backend = ctx->device->backend;
  assert_ok(tess_barrier(ctx));
  real_follow = backend->follow;
  backend->follow = follow_unless_careless;
  careless_queue = careless;
  tess_array *rows = tess_full(ctx, TESS_I32, shape, ++turn, tess_sharding_split(ctx, 0));
  tess_array *sum = tess_neg(tess_reshard(rows, tess_sharding_replicated(ctx)));
  backend->follow = real_follow;

  int32_t values[SIDE * SIDE];
  assert_ok(tess_to_host(sum, values, sizeof values));
  int wrong = 0;
  for (int i = 0; i < SIDE * SIDE; i++) wrong += values[i] != -turn;
  const bool right = total_over_ranks(wrong) == 0;
  tess_scope_close(scope);
  return right;
}

static int orders_that_go_wrong(const tess_queue *careless) {
  setenv("TESSERA_EMULATED_STREAMS", "lazy", 1);
  const bool lazily = reshard_is_right(careless);
  setenv("TESSERA_EMULATED_STREAMS", "others-first", 1);
  return !lazily + !reshard_is_right(careless);
}

TEST(with_its_waits_a_reshard_is_right_in_both_orders) {
  assert_int_equal(orders_that_go_wrong(NULL), 0);
}

TEST(a_dropped_wait_on_either_stream_is_caught) {
  assert_true(orders_that_go_wrong(ctx->device->communication) > 0);
  assert_true(orders_that_go_wrong(ctx->device->compute) > 0);
}

SUITE_MAIN
