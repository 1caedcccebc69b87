/* How a checkpoint's time grows with its number of small arrays.
 *   mpirun -n 2 build/bench/bin/bench_checkpoint_entries FOLDER
 * It fails if ten times as many take 15 times as long. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <tessera/tessera.h>
#include <time.h>

enum { FEW = 1000, MANY = 10 * FEW, REPEATS = 7, MOST_RATIO = 15 };
enum { SAVE, RESTORE, PHASES };

static void require(bool holds) {
  if (holds) return;
  fprintf(stderr, "%s\n", tess_last_error());
  exit(1);
}

static double seconds_at_barrier(tess_context *ctx) {
  struct timespec now;
  require(tess_barrier(ctx) == TESS_OK);
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Array i holds `scale * i`. The state is new each time, so HDF5 has to lay the file out. */
static tess_state *make_state(tess_context *ctx, int count, double scale, tess_array **arrays) {
  tess_state *state = tess_state_create(ctx);
  const tess_sharding *rows = tess_sharding_split(ctx, 0);
  for (int i = 0; i < count; i++) {
    char name[32];
    snprintf(name, sizeof name, "layers/%d", i);
    arrays[i] = tess_full(ctx, TESS_I32, TESS_SHAPE(64), scale * i, rows);
    require(tess_state_add(state, name, arrays[i]) == TESS_OK);
  }
  return state;
}

static void measure(tess_context *ctx, const char *path, int count, double times[][REPEATS],
                    int repeat) {
  static tess_array *arrays[MANY];
  const tess_scope scope = tess_scope_open(ctx);
  tess_state *saved = make_state(ctx, count, 1, arrays);
  tess_state *restored = make_state(ctx, count, 0, arrays);
  const double start = seconds_at_barrier(ctx);
  require(tess_save(saved, path, NULL) == TESS_OK);
  const double middle = seconds_at_barrier(ctx);
  require(tess_restore(restored, path, NULL) == TESS_OK);
  times[RESTORE][repeat] = seconds_at_barrier(ctx) - middle;
  times[SAVE][repeat] = middle - start;
  for (int i = 0; i < count; i++) {
    int32_t values[64];
    require(tess_to_host(arrays[i], values, sizeof values) == TESS_OK);
    if (values[0] != i || values[63] != i) require(!tess_fail(TESS_ERROR_DAMAGED, "wrong values"));
  }
  if (tess_rank(ctx) == 0) remove(path);
  tess_scope_close(scope);
}

static int by_value(const void *left, const void *right) {
  const double difference = *(const double *)left - *(const double *)right;
  return (difference > 0) - (difference < 0);
}

static double median(double *times) {
  qsort(times, REPEATS, sizeof *times, by_value);
  return times[REPEATS / 2];
}

int main(int argc, char **argv) {
  tess_context *ctx = tess_init(&argc, &argv, NULL);
  require(ctx);
  if (argc != 2) require(!tess_fail(TESS_ERROR_ARGUMENT, "usage: %s FOLDER", argv[0]));
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/bench_checkpoint_entries.h5", argv[1]);
  double few[PHASES][REPEATS];
  double many[PHASES][REPEATS];
  for (int repeat = 0; repeat < REPEATS; repeat++) {
    measure(ctx, path, FEW, few, repeat);
    measure(ctx, path, MANY, many, repeat);
  }
  bool holds = true;
  for (int phase = 0; tess_rank(ctx) == 0 && phase < PHASES; phase++) {
    const double ratio = median(many[phase]) / median(few[phase]);
    printf("%-8s %d arrays %7.1f ms   %d arrays %7.1f ms   ratio %.1f\n",
           phase == SAVE ? "save" : "restore", FEW, 1e3 * median(few[phase]), MANY,
           1e3 * median(many[phase]), ratio);
    holds &= ratio < MOST_RATIO;
  }
  return tess_finalize(ctx) != TESS_OK || !holds;
}
