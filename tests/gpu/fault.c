/* Meets one fault on the last rank, in the middle of a step, while the others go on to wait for it.
 * The fault is "memory", "silence" or one that the stand-ins inject. With a second argument the
 * step is "long", so that the stream fills and the host meets the fault inside a launch, or it
 * gathers within "pairs" of ranks, on a communicator of their own. With TEST_RETURN_FAULTS set, the
 * fault is a status, which each rank prints once it has finalised. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>
#include <unistd.h>

enum { LONG_STEP = 3000 };

static tess_status step(tess_context *ctx, bool in_pairs, int operations) {
  const tess_sharding *sharding = in_pairs
                                      ? tess_sharding_named(tess_mesh_create(ctx, "x=-1,y=2"), "y")
                                      : tess_sharding_split(ctx, 0);
  tess_array *split = tess_iota(ctx, TESS_F32, TESS_SHAPE(100), sharding);
  tess_array *whole = tess_reshard(split, tess_sharding_replicated(ctx));
  for (int i = 0; i < operations; i++) whole = tess_neg(whole);
  double sum = 0;
  return tess_item(tess_sum(whole, TESS_ALL_AXES), &sum);
}

int main(int argc, char **argv) {
  const bool returns = getenv("TEST_RETURN_FAULTS") != NULL;
  tess_context *ctx =
      tess_init(&argc, &argv, TESS_OPTIONS(tess_init_options, .return_faults = returns));
  const bool in_pairs = argc > 2 && strcmp(argv[2], "pairs") == 0;
  if (!ctx || argc < 2 || step(ctx, in_pairs, 1) != TESS_OK) {
    fprintf(stderr, "before the fault: %s\n", tess_last_error());
    return 1;
  }
  const int last = tess_rank_count(ctx) - 1;
  if (strcmp(argv[1], "memory") == 0) {
    tess_zeros(ctx, TESS_U8, TESS_SHAPE(INT64_C(1) << 42), tess_sharding_single(ctx, last));
  } else if (tess_rank(ctx) == last && strcmp(argv[1], "silence") == 0) {
    pause();
  } else if (tess_rank(ctx) == last) {
    setenv("TESSERA_EMULATED_FAULT", argv[1], 1);
  }
  step(ctx, in_pairs, argc > 2 && !in_pairs ? LONG_STEP : 1);
  if (returns && tess_barrier(ctx) != TESS_OK) {
    char cause[1024];
    snprintf(cause, sizeof cause, "%s", tess_last_error());
    if (tess_finalize(ctx) == TESS_OK) fprintf(stderr, "finalised: %s\n", cause);
    return 1;
  }
  return tess_finalize(ctx) != TESS_OK;
}
