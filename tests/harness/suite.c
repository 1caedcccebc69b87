/* Tests that run on every rank of a context. */
#include "harness/suite.h"

#include <stdio.h>
#include <stdlib.h>

tess_context *ctx;
int rank, ranks;
static tess_scope test_scope;

static int open_scope(void **state) {
  (void)state;
  test_scope = tess_scope_open(ctx);
  return 0;
}

static int close_scope(void **state) {
  (void)state;
  tess_scope_close(test_scope);
  return 0;
}

int run_suite(int argc, char **argv) {
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  const bool returns_faults = getenv("TEST_RETURN_FAULTS") != NULL;
  ctx = tess_init(&argc, &argv, TESS_OPTIONS(tess_init_options, .return_faults = returns_faults));
  if (!ctx) {
    fprintf(stderr, "%s\n", tess_last_error());
    return 1;
  }
  rank = tess_rank(ctx);
  ranks = tess_rank_count(ctx);
  if (rank != 0 && !freopen("/dev/null", "w", stdout)) return 1;
  const int failed = run_tests_between(argc, argv, open_scope, close_scope);
  return tess_finalize(ctx) != TESS_OK || failed;
}

tess_counters counters_now(void) {
  tess_counters counters = {.size = sizeof counters};
  assert_ok(tess_read_counters(ctx, &counters));
  return counters;
}

static int64_t over_ranks(int64_t mine, tess_array *(*reduce)(tess_array *, tess_axes)) {
  const tess_scope scope = tess_scope_open(ctx);
  tess_array *all =
      tess_from_tile(ctx, TESS_I64, TESS_SHAPE(ranks), &mine, tess_sharding_split(ctx, 0), NULL);
  int64_t result = 0;
  assert_ok(tess_to_host(reduce(all, TESS_ALL_AXES), &result, sizeof result));
  tess_scope_close(scope);
  return result;
}

int64_t total_over_ranks(int64_t mine) { return over_ranks(mine, tess_sum); }

int64_t most_over_ranks(int64_t mine) { return over_ranks(mine, tess_max); }

double item_of(tess_array *array) {
  double value = 0;
  assert_ok(tess_item(array, &value));
  return value;
}
