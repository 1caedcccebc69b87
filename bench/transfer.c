/* bench_transfer [MIB [ARRAYS]]: times a transfer of the caller's memory from rows to columns. The
 * data is ARRAYS squares of i32, of 256 MiB in all by default. Beside it are a reshard of the same
 * data in Tessera's own arrays, and a memcpy of each rank's share. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>
#include <time.h>

enum { SAMPLES = 9, MOST_MIB = 4096, MOST_ARRAYS = 1 << 18 };

typedef struct workload {
  tess_context *ctx;
  int64_t side, count;
  int64_t start, extent; /* of this rank's rows, and of its columns */
  int32_t *rows, *columns;
  tess_transfer *transfer;
  tess_array *array;
} workload;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int64_t share_of(const workload *work) { return work->count * work->side * work->extent; }

static tess_status plan(workload *work) {
  tess_state *rows = tess_state_create(work->ctx), *columns = tess_state_create(work->ctx);
  const int64_t side = work->side, extent = work->extent;
  const tess_shape square = TESS_SHAPE(side, side);
  for (int64_t i = 0; i < work->count; i++) {
    char name[24];
    snprintf(name, sizeof name, "%d", (int)i);
    TESS_TRY(
        tess_state_add_block(rows, name,
                             TESS_OPTIONS(tess_block, TESS_I32, square, TESS_SHAPE(extent, side),
                                          {work->start, 0}, work->rows + i * side * extent)));
    TESS_TRY(
        tess_state_add_block(columns, name,
                             TESS_OPTIONS(tess_block, TESS_I32, square, TESS_SHAPE(side, extent),
                                          {0, work->start}, work->columns + i * side * extent)));
  }
  work->transfer = tess_transfer_create(rows, columns, NULL);
  return tess_status_of(work->transfer);
}

static tess_status run_transfer(workload *work) { return tess_transfer_run(work->transfer); }

static tess_status run_reshards(workload *work) {
  tess_status status = TESS_OK;
  const tess_scope scope = tess_scope_open(work->ctx);
  const tess_sharding *columns = tess_sharding_split(work->ctx, 1);
  for (int64_t i = 0; i < work->count && status == TESS_OK; i++) {
    tess_array *moved = tess_reshard(work->array, columns);
    status = tess_status_of(moved);
    tess_release(moved);
  }
  tess_scope_close(scope);
  return status;
}

static tess_status run_memcpy(workload *work) {
  memcpy(work->columns, work->rows, (size_t)share_of(work) * sizeof(int32_t));
  return TESS_OK;
}

static tess_status check_columns(const workload *work) {
  for (int64_t i = 0; i < share_of(work); i++) {
    if (work->columns[i] == i / work->extent * work->side + work->start + i % work->extent)
      continue;
    return tess_fail(TESS_ERROR_DAMAGED, "the result is wrong");
  }
  return TESS_OK;
}

static int compare_times(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) -
         (*(const double *)left < *(const double *)right);
}

static tess_status report(workload *work, const char *name, tess_status (*run)(workload *),
                          int samples) {
  double seconds[SAMPLES];
  for (int i = 0; i < samples; i++) {
    TESS_TRY(tess_barrier(work->ctx));
    const double start = now();
    TESS_TRY(run(work));
    TESS_TRY(tess_barrier(work->ctx));
    seconds[i] = now() - start;
  }
  qsort(seconds, (size_t)samples, sizeof *seconds, compare_times);
  if (tess_rank(work->ctx) == 0) printf("%s_ms %.3f\n", name, 1e3 * seconds[samples / 2]);
  return TESS_OK;
}

static tess_status measure(workload *work, int64_t mib) {
  if (mib < 1 || mib > MOST_MIB || work->count < 1 || work->count > MOST_ARRAYS) {
    return tess_fail(TESS_ERROR_ARGUMENT, "give 1 to %d MiB, and 1 to %d arrays", MOST_MIB,
                     MOST_ARRAYS);
  }
  const int rank = tess_rank(work->ctx), ranks = tess_rank_count(work->ctx);
  const int64_t side = work->side =
      (int64_t)sqrt((double)(mib << 20) / sizeof(int32_t) / (double)work->count);
  work->start = side * rank / ranks;
  work->extent = side * (rank + 1) / ranks - work->start;
  work->rows = calloc((size_t)share_of(work) + 1, sizeof(int32_t));
  work->columns = calloc((size_t)share_of(work) + 1, sizeof(int32_t));
  const bool fits = work->rows && work->columns;
  const tess_status status =
      tess_agree(work->ctx, fits ? TESS_OK : tess_fail(TESS_ERROR_MEMORY, "out of memory"));
  if (status != TESS_OK || !fits) return status;
  const int64_t each = side * work->extent;
  for (int64_t i = 0; i < share_of(work); i++) {
    work->rows[i] = (int32_t)(i / each * side * side + work->start * side + i % each);
  }
  work->array =
      tess_iota(work->ctx, TESS_I32, TESS_SHAPE(side, side), tess_sharding_split(work->ctx, 0));
  TESS_TRY(report(work, "plan", plan, 1));
  TESS_TRY(report(work, "transfer", run_transfer, SAMPLES));
  TESS_TRY(tess_agree(work->ctx, check_columns(work)));
  TESS_TRY(report(work, "reshard", run_reshards, SAMPLES));
  return report(work, "memcpy", run_memcpy, SAMPLES);
}

int main(int argc, char **argv) {
  tess_context *ctx = tess_init(&argc, &argv, NULL);
  workload work = {ctx, .count = argc > 2 ? strtol(argv[2], NULL, 10) : 1};
  const bool failed = !ctx || measure(&work, argc > 1 ? strtol(argv[1], NULL, 10) : 256) != TESS_OK;
  if (failed && tess_rank(ctx) <= 0) fprintf(stderr, "transfer: %s\n", tess_last_error());
  const bool closed = tess_finalize(ctx) == TESS_OK;
  free(work.rows);
  free(work.columns);
  return failed || !closed;
}
