/* Does one kind of work on COUNT items, for growth_test.py to count the instructions of.
 *   test_growth KIND COUNT */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>

static tess_array *zeros(tess_context *ctx, tess_shape shape) {
  return tess_zeros(ctx, TESS_F32, shape, tess_sharding_replicated(ctx));
}

static tess_status register_parameters(tess_context *ctx, int count) {
  tess_optimizer *optimizer = tess_adamw_create(ctx, NULL);
  tess_state *state = tess_state_create(ctx);
  for (int i = 0; i < count; i++) {
    char name[32];
    snprintf(name, sizeof name, "weight%d", i);
    tess_array *weight = zeros(ctx, TESS_SHAPE(2));
    TESS_TRY(tess_optimizer_add(optimizer, name, weight, 0));
    TESS_TRY(tess_state_add(state, name, weight));
  }
  return tess_optimizer_register(optimizer, state, "optimizer");
}

static tess_status differentiate_slices(tess_context *ctx, int count) {
  tess_array *x = zeros(ctx, TESS_SHAPE(count, 64));
  TESS_TRY(tess_track(x));
  tess_array *loss = zeros(ctx, TESS_SCALAR);
  for (int row = 0; row < count; row++) {
    loss = tess_add(loss, tess_sum(tess_slice(x, 0, row, row + 1, 1), TESS_ALL_AXES));
  }
  return tess_backward(loss);
}

static tess_status refill_gaps(tess_context *ctx, int count) {
  tess_array **arrays = calloc(count, sizeof(tess_array *));
  if (!arrays) return tess_fail(TESS_ERROR_MEMORY, "no memory for the list");
  for (int i = 0; i < count; i++) arrays[i] = zeros(ctx, TESS_SHAPE(256));
  for (int i = 0; i < count; i += 2) tess_release(arrays[i]);
  free(arrays);
  for (int i = 0; i < count; i++) TESS_TRY(tess_status_of(zeros(ctx, TESS_SHAPE(128))));
  return TESS_OK;
}

/* Only the instructions beneath this function are counted. */
tess_status counted_work(tess_context *ctx, const char *kind, int count);
__attribute__((noinline)) tess_status counted_work(tess_context *ctx, const char *kind, int count) {
  if (strcmp(kind, "parameters") == 0) return register_parameters(ctx, count);
  if (strcmp(kind, "slices") == 0) return differentiate_slices(ctx, count);
  if (strcmp(kind, "gaps") == 0) return refill_gaps(ctx, count);
  return tess_fail(TESS_ERROR_ARGUMENT, "there is no work called %s", kind);
}

int main(int argc, char **argv) {
  if (argc != 3) return 64;
  tess_context *ctx = tess_init_link(TESS_OPTIONS(tess_link, .rank_count = 1), NULL);
  const bool failed = counted_work(ctx, argv[1], (int)strtol(argv[2], NULL, 10)) != TESS_OK;
  if (failed) fprintf(stderr, "%s\n", tess_last_error());
  return tess_finalize(ctx) || failed;
}
