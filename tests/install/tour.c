/* A user's program, in the C that is also C++: it fits a line, saves it, and reads it back in other
 * shardings.   tour FILE.h5 */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>

enum { SAMPLES = 11, FEATURES = 3 };
static const float SLOPES[FEATURES] = {2, -1, 0.5F};

#define REQUIRE(condition)                                          \
  do {                                                              \
    if (condition) break;                                           \
    fprintf(stderr, "not %s: %s\n", #condition, tess_last_error()); \
    exit(1);                                                        \
  } while (0)

static double distance(tess_array *a, tess_array *b) {
  double value = NAN;
  REQUIRE(tess_item(tess_max(tess_abs(tess_sub(a, b)), TESS_ALL_AXES), &value) == TESS_OK);
  return value;
}

static void move_through_every_kind(tess_context *ctx, tess_array *start) {
  const tess_shape shape = tess_array_shape(start);
  const int ranks = tess_rank_count(ctx);
  tess_shape shards[4];
  REQUIRE(ranks <= 4);
  for (int r = 0; r < ranks; r++)
    shards[r] = TESS_SHAPE(r ? 2 : SAMPLES - 2 * (ranks - 1), FEATURES);

  tess_array *x = tess_reshard(start, tess_sharding_concrete(ctx, shape, shards, ranks, NULL));
  tess_tile tile;
  REQUIRE(tess_array_tile(x, &tile) == TESS_OK);
  REQUIRE(tess_shape_equal(tile.shape, shards[tess_rank(ctx)]));
  x = tess_reshard(x, tess_sharding_single(ctx, ranks - 1));
  x = tess_reshard(x, tess_sharding_even(ctx, shape, shape, NULL));
  tess_mesh *mesh = tess_mesh_create(ctx, ranks == 4 ? "a=2,b=2" : "a=1,b=-1");
  x = tess_reshard(x, tess_sharding_named(mesh, "b,a"));
  REQUIRE(distance(tess_permute(tess_permute(x, TESS_AXES(1, 0)), TESS_AXES(-1, 0)), start) == 0);
}

static tess_array *fit(tess_context *ctx, tess_array *x, tess_array *y) {
  tess_array *slopes = tess_zeros(ctx, TESS_F32, TESS_SHAPE(FEATURES), tess_sharding_split(ctx, 0));
  tess_optimizer *optimizer = tess_adamw_create(ctx, NULL);
  REQUIRE(tess_optimizer_add(optimizer, "slopes", slopes, 0) == TESS_OK);
  for (int step = 1; step <= 150; step++) {
    const tess_scope scope = tess_scope_open(ctx);
    tess_array *errors = tess_sub(tess_matmul(x, slopes), y);
    REQUIRE(tess_backward(tess_mean(tess_square(errors), TESS_ALL_AXES)) == TESS_OK);
    REQUIRE(tess_optimizer_step(optimizer, tess_cosine_schedule(step, 0.2, 0, 0, 150)) == TESS_OK);
    tess_scope_close(scope);
  }
  return slopes;
}

static void save_and_read_back(tess_context *ctx, tess_array *slopes, const char *path) {
  tess_state *saved = tess_state_create(ctx);
  REQUIRE(tess_state_add(saved, "line/slopes", slopes) == TESS_OK);
  REQUIRE(tess_save(saved, path, TESS_OPTIONS(tess_save_options, .step = 150)) == TESS_OK);
  REQUIRE(distance(tess_load(ctx, path, "line/slopes", tess_sharding_single(ctx, 0)), slopes) == 0);

  tess_array *copy = tess_zeros(ctx, TESS_F32, TESS_SHAPE(FEATURES), tess_sharding_replicated(ctx));
  tess_state *restored = tess_state_create(ctx);
  int64_t step = 0;
  REQUIRE(tess_state_add(restored, "line/slopes", copy) == TESS_OK);
  REQUIRE(tess_restore(restored, path, TESS_OPTIONS(tess_restore_options, .step = &step)) ==
          TESS_OK);
  REQUIRE(step == 150 && distance(copy, slopes) == 0);

  /* A failure passes down a chain of calls with its message. */
  REQUIRE(tess_exp(tess_load(ctx, path, "line/offset", tess_sharding_replicated(ctx))) == NULL);
  REQUIRE(strstr(tess_last_error(), "line/offset"));
}

int main(int argc, char **argv) {
  tess_context *ctx = tess_init(&argc, &argv, NULL);
  REQUIRE(ctx && argc == 2);
  tess_array *x = tess_random_normal(ctx, TESS_F32, TESS_SHAPE(SAMPLES, FEATURES), 1,
                                     tess_sharding_split(ctx, 0));
  move_through_every_kind(ctx, x);

  tess_array *truth =
      tess_from_host(ctx, TESS_F32, TESS_SHAPE(FEATURES), SLOPES, tess_sharding_replicated(ctx));
  tess_array *slopes = fit(ctx, x, tess_matmul(x, truth));
  REQUIRE(distance(slopes, truth) < 0.01);
  REQUIRE(tess_print(slopes, stdout) == TESS_OK);
  save_and_read_back(ctx, slopes, argv[1]);
  return tess_finalize(ctx) == TESS_OK ? 0 : 1;
}
