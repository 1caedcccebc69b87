/* The waits between the streams: with one dropped a reshard goes wrong, and none is for too much.
 */
#include <stdlib.h>

#include "harness/suite.h"
#include "runtime/context.h"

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

static bool is_never_finished(tess_transport *self) {
  (void)self;
  return false;
}

static tess_event *(*real_record)(tess_backend *self, tess_queue *queue);
static int compute_events;

static tess_event *record_and_count(tess_backend *self, tess_queue *queue) {
  compute_events += queue == &self->compute;
  return real_record(self, queue);
}

/* NCCL's thread takes a while over a call, so moves queue up. How often does such a move then wait
 * for work that was given to the compute queue after it began? */
static int late_waits_of_a_queued_move(const tess_sharding *to) {
  tess_transport *nccl = ctx->comm->network;
  tess_backend *backend = ctx->device->backend;
  const tess_sharding *whole = tess_sharding_replicated(ctx);
  tess_array *rows = tess_iota(ctx, TESS_I32, TESS_SHAPE(SIDE, SIDE), tess_sharding_split(ctx, 0));
  assert_made(tess_reshard(rows, whole)); /* a group's first move does not queue */

  bool (*const finished)(tess_transport * self) = nccl->finished;
  nccl->finished = is_never_finished;
  tess_array *first = tess_reshard_begin(rows, whole);
  tess_array *queued = tess_reshard_begin(tess_neg(rows), to);
  nccl->finished = finished;

  compute_events = 0;
  real_record = backend->record;
  backend->record = record_and_count;
  const tess_status status = tess_wait(queued);
  backend->record = real_record;
  assert_ok(status);
  assert_close(item_of(tess_sum(tess_abs(tess_add(first, queued)), TESS_ALL_AXES)), 0, 0);
  return compute_events;
}

TEST(a_queued_collective_overlaps_what_was_computed_after_it_began) {
  assert_int_equal(late_waits_of_a_queued_move(tess_sharding_replicated(ctx)), 0);
}

TEST(a_queued_move_waits_for_whatever_last_used_its_new_scratch) {
  assert_int_equal(late_waits_of_a_queued_move(tess_sharding_split(ctx, 1)), 1);
}

SUITE_MAIN
