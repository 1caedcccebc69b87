/* How a checkpoint's time grows with its number of small arrays.
 *   mpirun -n 2 build/bench/bin/bench_checkpoint_entries FOLDER
 * It also gives the first rank's CPU time for each array, with that of its threads. It fails if ten
 * times as many take 15 times as long. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <tessera/tessera.h>
#include <time.h>

enum { FEW = 1000, MANY = 10 * FEW, REPEATS = 7, MOST_RATIO = 15 };
enum { FIRST_SAVE, NEXT_SAVE, RESTORE, PHASES };
static const char *const phase_names[] = {"first save", "next save", "restore"};

typedef struct samples {
  double wall[PHASES][REPEATS], cpu[PHASES][REPEATS];
} samples;

static void require(bool holds) {
  if (holds) return;
  fprintf(stderr, "%s\n", tess_last_error());
  exit(1);
}

static double seconds_on(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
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

static void measure(tess_context *ctx, const char *path, int count, samples *times, int repeat) {
  static tess_array *arrays[MANY];
  const tess_scope scope = tess_scope_open(ctx);
  tess_state *saved = make_state(ctx, count, 1, arrays);
  tess_state *restored = make_state(ctx, count, 0, arrays);
  for (int phase = 0; phase < PHASES; phase++) {
    require(tess_barrier(ctx) == TESS_OK);
    const double wall = seconds_on(CLOCK_MONOTONIC);
    const double cpu = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    require((phase == RESTORE ? tess_restore(restored, path, NULL)
                              : tess_save(saved, path, NULL)) == TESS_OK);
    times->cpu[phase][repeat] = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    times->wall[phase][repeat] = seconds_on(CLOCK_MONOTONIC) - wall;
  }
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
  samples few;
  samples many;
  for (int repeat = 0; repeat < REPEATS; repeat++) {
    measure(ctx, path, FEW, &few, repeat);
    measure(ctx, path, MANY, &many, repeat);
  }
  bool holds = true;
  for (int phase = 0; tess_rank(ctx) == 0 && phase < PHASES; phase++) {
    const double ratio = median(many.wall[phase]) / median(few.wall[phase]);
    printf("%-10s  %d arrays %7.1f ms   %d arrays %7.1f ms   ratio %4.1f   CPU %5.1f us each\n",
           phase_names[phase], FEW, 1e3 * median(few.wall[phase]), MANY,
           1e3 * median(many.wall[phase]), ratio, 1e6 * median(many.cpu[phase]) / MANY);
    holds &= ratio < MOST_RATIO;
  }
  return tess_finalize(ctx) != TESS_OK || !holds;
}
