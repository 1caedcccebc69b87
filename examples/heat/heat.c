/* Heat spreads through a plate whose edges are kept cold: mpirun -n 4 heat
 *
 * Each step grows every tile by a halo of one cell, and runs a stencil on it. The result is the
 * same on any number of ranks. */
#include <math.h>
#include <stdio.h>
#include <tessera/tessera.h>

enum { ROWS = 96, COLUMNS = 192, STEPS = 600, STEPS_A_PICTURE = 200 };
static const double RATE = 0.2; /* the scheme is stable up to 0.25 */

/* Two hot discs. A tile's origin places it on the plate. */
static tess_status ignite(tess_array *plate) {
  tess_tile tile;
  TESS_TRY(tess_array_tile_mutable(plate, &tile));
  double *cell = tile.data;
  for (int64_t i = tile.origin[0]; i < tile.origin[0] + tile.shape.dims[0]; i++) {
    for (int64_t j = tile.origin[1]; j < tile.origin[1] + tile.shape.dims[1]; j++) {
      *cell++ = hypot(i - 40, j - 70) < 24.5 || hypot(i - 64, j - 130) < 14.5;
    }
  }
  return TESS_OK;
}

/* The input has one more cell on each side than the output. */
static tess_status stencil(const tess_tile *inputs, const tess_tile *output, void *unused) {
  (void)unused;
  const int64_t down = inputs[0].strides[0];
  double *next = output->data;
  for (int64_t i = 1; i <= output->shape.dims[0]; i++) {
    for (int64_t j = 1; j <= output->shape.dims[1]; j++) {
      const double *u = (const double *)inputs[0].data + i * down + j;
      *next++ = *u + RATE * (u[-down] + u[down] + u[-1] + u[1] - 4 * *u);
    }
  }
  return TESS_OK;
}

static tess_array *advance(tess_array *plate) {
  const tess_shape shape = tess_array_shape(plate);
  tess_array *grown =
      tess_halo(plate, TESS_OPTIONS(tess_halo_options, .before = {1, 1}, .after = {1, 1}));
  return tess_apply(
      stencil, &grown, 1,
      TESS_OPTIONS(tess_apply_options, .shape = &shape, .sharding = tess_array_sharding(plate)));
}

/* One character for each block of 8 by 4 cells. */
static tess_status show(tess_array *plate, int step) {
  double picture[ROWS / 8][COLUMNS / 4], heat;
  tess_array *blocks = tess_reshape(plate, TESS_SHAPE(ROWS / 8, 8, COLUMNS / 4, 4));
  if (tess_to_host(tess_mean(blocks, TESS_AXES(1, 3)), picture, sizeof picture) != TESS_OK ||
      tess_item(tess_sum(plate, TESS_ALL_AXES), &heat) != TESS_OK) {
    return tess_last_status();
  }
  if (tess_rank(tess_array_context(plate)) != 0) return TESS_OK;
  for (int i = 0; i < ROWS / 8; i++) {
    for (int j = 0; j < COLUMNS / 4; j++) putchar(" .:-=+*#%@"[lround(9 * picture[i][j])]);
    putchar('\n');
  }
  printf("step %d: heat %.6f\n", step, heat);
  return TESS_OK;
}

static tess_status simulate(tess_context *ctx) {
  tess_mesh *mesh = tess_mesh_create(ctx, tess_rank_count(ctx) % 2 ? "x=-1,y=1" : "x=-1,y=2");
  tess_array *plate =
      tess_zeros(ctx, TESS_F64, TESS_SHAPE(ROWS, COLUMNS), tess_sharding_named(mesh, "x,y"));
  tess_status status = ignite(plate);
  for (int step = 1; step <= STEPS && status == TESS_OK; step++) {
    const tess_scope scope = tess_scope_open(ctx);
    status = tess_reshard_into(plate, advance(plate));
    if (status == TESS_OK && step % STEPS_A_PICTURE == 0) status = show(plate, step);
    tess_scope_close(scope);
  }
  return status;
}

int main(int argc, char **argv) {
  /* The stencil is host code. On a GPU it would launch a kernel on tess_cuda_stream. */
  tess_context *ctx = tess_init(&argc, &argv, TESS_OPTIONS(tess_init_options, .device = "cpu"));
  const bool failed = !ctx || simulate(ctx) != TESS_OK;
  if (failed && tess_rank(ctx) <= 0) fprintf(stderr, "heat: %s\n", tess_last_error());
  return tess_finalize(ctx) != TESS_OK || failed;
}
