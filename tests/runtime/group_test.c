/* Scopes that run on some of the ranks. Most tests part the ranks into the even and the odd. */
#include "harness/test_folder.h"

enum { MOST_RANKS = 8, ROWS = 7, COLUMNS = 5 };

typedef struct half {
  int ranks[MOST_RANKS], count;
} half;

static half half_of(int parity) {
  half made = {0};
  for (int member = parity; member < ranks; member += 2) made.ranks[made.count++] = member;
  return made;
}

static int own_parity(void) { return rank % 2; }

static tess_scope open_own_half(bool lockstep) {
  const half own = half_of(own_parity());
  const tess_scope scope =
      tess_scope_open_with(ctx, TESS_OPTIONS(tess_scope_options, .ranks = own.ranks,
                                             .rank_count = own.count, .lockstep = lockstep));
  assert_made(scope.context);
  return scope;
}

static tess_sharding *on_half(int parity, const char *spec) {
  const half members = half_of(parity);
  return tess_sharding_named(tess_mesh_create_on(ctx, "half=-1", members.ranks, members.count),
                             spec);
}

static tess_array *iota_in(const tess_sharding *sharding) {
  return tess_iota(ctx, TESS_F64, TESS_SHAPE(ROWS, COLUMNS), sharding);
}

/* Element i is slope * i + offset. */
static void assert_line(tess_array *array, double slope, double offset) {
  double values[ROWS * COLUMNS];
  assert_ok(tess_to_host(array, values, sizeof values));
  for (int i = 0; i < COUNT(values); i++) assert_close(values[i], slope * i + offset, 1e-14);
}

static double total_of(tess_array *array) { return item_of(tess_sum(array, TESS_ALL_AXES)); }

static tess_counters counters(void) {
  tess_counters now = {sizeof now};
  assert_ok(tess_read_counters(ctx, &now));
  return now;
}

static void reshard_and_reduce(void) {
  tess_array *x = iota_in(tess_sharding_split(ctx, 0));
  assert_int_equal(tess_sharding_device_count(tess_array_sharding(x)), half_of(own_parity()).count);
  for (int round = 0; round < 3; round++) {
    x = tess_reshard(tess_reshard(x, tess_sharding_split(ctx, 1)), tess_sharding_replicated(ctx));
    assert_ok(tess_barrier(ctx));
  }
  assert_line(x, 1, 0);
  x = tess_reshard(x, tess_sharding_named(tess_mesh_create(ctx, "x=-1"), "x"));
  assert_close(total_of(tess_reshape(tess_all_to_all(x, "x", 1), TESS_SHAPE(-1))), 34 * 35 / 2., 0);
  assert_close(item_of(tess_argmax_over(x, TESS_ALL_AXES)), 34, 0);
}

/* Half the sum of squares has the parameter as its gradient. */
static void take_a_step(void) {
  tess_array *w = iota_in(tess_sharding_split(ctx, 1));
  tess_optimizer *sgd = tess_sgd_create(ctx, NULL);
  assert_ok(tess_optimizer_add(sgd, "w", w, 0));
  assert_ok(tess_backward(tess_mul_scalar(tess_einsum("rc,rc->", w, w), 0.5)));
  assert_line(tess_grad(w), 1, 0);
  assert_ok(tess_optimizer_step(sgd, 0.25));
  assert_ok(tess_optimizer_check_finite(sgd));
  assert_line(w, 0.75, 0);
}

TEST(disjoint_groups_run_different_programs_at_once) {
  for (int turn = 0; turn < 2; turn++) {
    const tess_scope scope = open_own_half(false);
    (own_parity() == turn ? reshard_and_reduce : take_a_step)();
    tess_scope_close(scope);
  }
  assert_close(total_of(iota_in(tess_sharding_split(ctx, 0))), 34 * 35 / 2., 0);
}

TEST(a_group_agrees_among_its_members_alone) {
  const tess_scope scope = open_own_half(false);
  const half even = half_of(0);
  const bool fails = rank == even.ranks[even.count - 1];
  const tess_status status = tess_agree(ctx, fails ? tess_fail(TESS_ERROR_IO, "no disk") : TESS_OK);
  if (own_parity() == 0) assert_refused(status == TESS_ERROR_IO, "no disk");
  if (own_parity() == 1) assert_ok(status);
  tess_scope_close(scope);
}

TEST(the_other_ranks_need_not_open_a_scope_and_groups_nest) {
  if (own_parity() == 1) return;
  const tess_scope scope = open_own_half(false);
  tess_array *x = iota_in(tess_sharding_replicated(ctx));
  const tess_scope inner =
      tess_scope_open_with(ctx, TESS_OPTIONS(tess_scope_options, .ranks = &rank, .rank_count = 1));
  assert_line(tess_add_scalar(x, rank), 1, rank);
  tess_scope_close(inner);
  assert_line(tess_broadcast(x, 0), 1, 0);
  tess_scope_close(scope);
}

TEST(values_pass_from_one_group_to_another_through_an_outside_array) {
  if (ranks == 1) skip();
  tess_array *sent = tess_zeros(ctx, TESS_F64, TESS_SHAPE(ROWS, COLUMNS), on_half(0, "half"));
  tess_array *everywhere = iota_in(tess_sharding_replicated(ctx));
  tess_scope scope = open_own_half(false);
  if (own_parity() == 0) assert_ok(tess_reshard_into(sent, tess_mul_scalar(everywhere, 3)));
  tess_scope_close(scope);
  tess_array *received = tess_reshard(sent, on_half(1, "half"));
  scope = open_own_half(false);
  if (own_parity() == 1) assert_line(tess_sub(received, everywhere), 2, 0);
  tess_scope_close(scope);
}

TEST(what_cannot_cross_the_boundary_is_refused_without_waiting) {
  if (ranks == 1) skip();
  const tess_sharding *all = tess_sharding_split(ctx, 0);
  tess_array *split = iota_in(all), *whole = iota_in(tess_sharding_replicated(ctx));
  tess_array *weight = iota_in(tess_sharding_replicated(ctx));
  assert_ok(tess_track(weight));
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add(state, "whole", whole));
  new_folder();
  if (own_parity() == 0) {
    const tess_scope scope = open_own_half(false);
    tess_array *own = iota_in(tess_sharding_split(ctx, 0));
    assert_refused(!tess_add(own, split), "has tiles outside the group");
    assert_refused(!tess_cast(split, TESS_F32), "has tiles outside the group");
    assert_refused(tess_to_host(split, NULL, 0), "has tiles outside the group");
    assert_refused(!iota_in(all), "must lie on that group's ranks");
    assert_refused(!tess_reshard(own, all), "must lie on that group's ranks");
    assert_refused(!tess_broadcast(own, 1), "rank 1 is not in the group");
    assert_refused(tess_reshard_into(whole, own), "cannot write to an array that was made outside");
    assert_refused(tess_array_tile_mutable(whole, &(tess_tile){0}), "cannot write");
    assert_refused(tess_clear_grad(weight), "cannot write");
    assert_refused(tess_track(whole), "needs all the ranks that made the array");
    assert_refused(!tess_grad(weight), "needs all the ranks that made the array");
    assert_refused(tess_backward(tess_sum(weight, TESS_ALL_AXES)), "parameter from outside");
    assert_refused(tess_save(state, in_folder("x.h5"), NULL), "needs all of the context's ranks");
    assert_refused(!tess_file_open(ctx, in_folder("x.h5"), NULL), "needs all of the context's");
    assert_refused(tess_restore(state, in_folder("x.h5"), NULL), "needs all of the context's");
    tess_scope_close(scope);
  }
  assert_line(whole, 1, 0);
}

TEST(a_groups_array_is_used_only_in_scopes_on_that_group) {
  tess_scope scope = open_own_half(false);
  tess_array *own = tess_scope_yield(scope, iota_in(tess_sharding_split(ctx, 0)));
  assert_refused(!tess_neg(own), "was made by a group");
  scope = open_own_half(false);
  assert_line(own, 1, 0);
  tess_scope_close(scope);
}

TEST(a_scope_refuses_ranks_that_it_cannot_run_on) {
  const struct {
    tess_scope_options options;
    const char *words;
  } cases[] = {{{.ranks = (int[]){rank, rank}, .rank_count = 2}, "twice"},
               {{.ranks = (int[]){rank, ranks}, .rank_count = 2}, "rank"},
               {{.lockstep = 1}, "need its `ranks`"},
               {{.ranks = (int[]){(rank + 1) % ranks}, .rank_count = 1}, "only they open it"}};
  for (int i = 0; i < COUNT(cases) - (ranks == 1); i++) {
    tess_scope_options options = cases[i].options;
    options.size = sizeof options;
    assert_refused(!tess_scope_open_with(ctx, &options).context, cases[i].words);
  }
  if (ranks == 1) return;
  const tess_scope scope = open_own_half(false);
  const tess_scope_options wider = {sizeof wider, .ranks = (int[]){0, 1}, .rank_count = 2};
  assert_refused(!tess_scope_open_with(ctx, &wider).context, "the scope around it");
  tess_scope_close(scope);
}

/* Group p takes the sum of (p + 1) * w * x, so the gradients add up to 3 x, or x with one group. */
TEST(groups_in_lockstep_read_a_sharded_weight_and_add_their_gradients) {
  tess_array *w =
      tess_full(ctx, TESS_F64, TESS_SHAPE(ROWS, COLUMNS), 2, tess_sharding_split(ctx, 1));
  tess_array *on_one = iota_in(tess_sharding_single(ctx, 0));
  assert_ok(tess_track(w));
  const tess_scope scope = open_own_half(true);
  tess_array *x = tess_reshard(on_one, on_half(own_parity(), "half"));
  tess_tile tile;
  assert_ok(tess_array_tile(x, &tile));
  assert_true(tile.shape.dims[0] < ROWS || half_of(own_parity()).count == 1);
  tess_array *loss = tess_einsum("rc,rc->", tess_mul_scalar(x, own_parity() + 1), w);
  assert_close(item_of(loss), 34 * 35 * (own_parity() + 1), 0);
  assert_ok(tess_backward(loss));
  assert_refused(tess_reshard_into(on_one, x), "cannot write to an array that was made outside");
  const bool fails = rank == 0;
  assert_refused(tess_agree(ctx, fails ? tess_fail(TESS_ERROR_IO, "no disk") : TESS_OK), "no disk");
  tess_scope_close(scope);
  assert_line(tess_grad(w), ranks > 1 ? 3 : 1, 0);
}

TEST(groups_hold_one_gathered_weight_at_a_time) {
  enum { WIDTH = 256, LAYERS = 12, WEIGHT_BYTES = WIDTH * WIDTH * 4 };
  tess_array *weights[LAYERS];
  for (int i = 0; i < LAYERS; i++) {
    weights[i] =
        tess_full(ctx, TESS_F32, TESS_SHAPE(WIDTH, WIDTH), 1. / WIDTH, tess_sharding_split(ctx, 0));
  }
  const tess_scope scope = open_own_half(true);
  tess_array *first = tess_full(ctx, TESS_F32, TESS_SHAPE(WIDTH), 1, tess_sharding_replicated(ctx));
  assert_ok(tess_track(first));
  assert_ok(tess_reset_peak(ctx));
  const int64_t before = counters().live_bytes;
  tess_array *x = first;
  for (int i = 0; i < LAYERS; i++) x = tess_matmul(x, weights[i]);
  assert_ok(tess_backward(tess_sum(x, TESS_ALL_AXES)));
  assert_close(total_of(tess_grad(first)), WIDTH, 0);
  assert_true(counters().peak_bytes - before < 3 * (int64_t)WEIGHT_BYTES);
  tess_scope_close(scope);
}

SUITE_MAIN
