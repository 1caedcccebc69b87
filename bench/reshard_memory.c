/* bench_reshard_memory SIDE: reshards a square of i32 from rows to columns and checks it, for
 * training/peak_memory.py to watch. A side of 32768 is 4 GiB, and a small one shows what the
 * processes take by themselves. */
#include <stdlib.h>
#include <tessera/tessera.h>
#include <unistd.h>

enum { MOST_SIDE = 32768, MOVES = 3 };

static tess_status check_columns(tess_array *columns, int64_t side) {
  tess_tile tile;
  TESS_TRY(tess_array_tile(columns, &tile));
  const int32_t *value = tile.data;
  for (int64_t row = 0; row < side; row++) {
    for (int64_t column = 0; column < tile.shape.dims[1]; column++) {
      if (*value++ != row * side + tile.origin[1] + column) {
        return tess_fail(TESS_ERROR_DAMAGED, "row %d is wrong", (int)row);
      }
    }
  }
  return TESS_OK;
}

static tess_status run(tess_context *ctx, int64_t side) {
  if (side < 1 || side > MOST_SIDE) {
    return tess_fail(TESS_ERROR_ARGUMENT, "give a side from 1 to %d", MOST_SIDE);
  }
  tess_array *rows = tess_iota(ctx, TESS_I32, TESS_SHAPE(side, side), tess_sharding_split(ctx, 0));
  tess_array *columns = NULL;
  for (int move = 0; move < MOVES; move++) {
    tess_release(columns);
    columns = tess_reshard(rows, tess_sharding_split(ctx, 1));
  }
  const tess_status status = tess_agree(ctx, check_columns(columns, side));
  sleep(2); /* a pool keeps the pages that it has touched, so a sample now sees the peak */
  if (status == TESS_OK && tess_rank(ctx) == 0) {
    printf("source_and_target_mib %.0f\n", 2.0 * (double)(side * side) * sizeof(int32_t) / 0x1p20);
  }
  return status;
}

int main(int argc, char **argv) {
  tess_context *ctx = tess_init(&argc, &argv, TESS_OPTIONS(tess_init_options, .device = "cpu"));
  const bool failed = !ctx || run(ctx, argc == 2 ? strtol(argv[1], NULL, 10) : 0) != TESS_OK;
  if (failed && tess_rank(ctx) <= 0) fprintf(stderr, "reshard_memory: %s\n", tess_last_error());
  return tess_finalize(ctx) != TESS_OK || failed;
}
