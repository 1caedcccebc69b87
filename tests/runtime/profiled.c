/* profiled [SHAPES]: a run whose calls and bytes are known, or one that moves that many shapes. */
#include <stdlib.h>
#include <tessera/tessera.h>

static tess_status add_and_differentiate(tess_context *ctx) {
  const tess_shape shape = TESS_SHAPE(1024, 512);
  tess_array *rows = tess_iota(ctx, TESS_F32, shape, tess_sharding_split(ctx, 0));
  tess_array *columns = tess_iota(ctx, TESS_F32, shape, tess_sharding_split(ctx, 1));
  tess_status status = tess_track(rows);
  for (int step = 0; step < 3 && status == TESS_OK; step++) {
    status = tess_backward(tess_sum(tess_add(rows, columns), TESS_ALL_AXES));
  }
  return status == TESS_OK && tess_rank(ctx) == 1 ? tess_trim(ctx) : status;
}

static tess_status move_shapes(tess_context *ctx, int64_t count) {
  for (int64_t extent = 2; extent < 2 + count; extent++) {
    tess_array *x = tess_zeros(ctx, TESS_U8, TESS_SHAPE(extent), tess_sharding_split(ctx, 0));
    if (!tess_reshard(x, tess_sharding_replicated(ctx))) return tess_last_status();
  }
  return TESS_OK;
}

int main(int argc, char **argv) {
  tess_context *ctx = tess_init(&argc, &argv, NULL);
  if (ctx &&
      (argc > 1 ? move_shapes(ctx, strtol(argv[1], NULL, 10)) : add_and_differentiate(ctx)) ==
          TESS_OK &&
      tess_finalize(ctx) == TESS_OK) {
    return 0;
  }
  fprintf(stderr, "%s\n", tess_last_error());
  return 1;
}
