/* Timing a benchmark, and printing its row. */
#include "bench/benchmark.h"

#include <inttypes.h>
#include <math.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "command.h"

static double paused;

void bench_pause(double seconds) {
  const double start = MPI_Wtime();
  usleep((useconds_t)(1e6 * seconds));
  paused += MPI_Wtime() - start;
}

static tess_status run_often(tess_context *ctx, const bench_benchmark *benchmark,
                             const bench_contender *contender, int64_t runs) {
  tess_status mine = TESS_OK;
  for (int64_t i = 0; i < runs && mine == TESS_OK; i++) {
    const tess_scope scope = tess_scope_open(ctx);
    mine = contender->run(benchmark->work);
    tess_scope_close(scope);
  }
  return mine;
}

/* The time of one run on the slowest rank. */
static tess_status take_sample(tess_context *ctx, const bench_benchmark *benchmark,
                               const bench_contender *contender, double *seconds) {
  if (contender->prepare) TESS_TRY(tess_agree(ctx, contender->prepare(benchmark->work)));
  if (benchmark->warms_up) TESS_TRY(tess_agree(ctx, run_often(ctx, benchmark, contender, 1)));
  TESS_TRY(tess_barrier(ctx));
  paused = 0;
  const double start = MPI_Wtime();
  const tess_status mine = run_often(ctx, benchmark, contender, benchmark->runs_per_sample);
  TESS_TRY(tess_barrier(ctx));
  *seconds = (MPI_Wtime() - start - paused) / (double)benchmark->runs_per_sample;
  MPI_Allreduce(MPI_IN_PLACE, seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return tess_agree(ctx, mine);
}

static tess_status check_result(tess_context *ctx, const bench_benchmark *benchmark,
                                const bench_contender *contender) {
  double seconds;
  TESS_TRY(take_sample(ctx, benchmark, contender, &seconds));
  const tess_scope scope = tess_scope_open(ctx);
  const tess_status status =
      tess_agree(ctx, contender->check ? contender->check(benchmark->work) : TESS_OK);
  tess_scope_close(scope);
  if (status == TESS_OK) return TESS_OK;
  return tess_fail(status, "%s of %" PRId64 " bytes, by %s: %s", benchmark->name, benchmark->bytes,
                   contender->name, tess_last_error());
}

static int compare_times(const void *left, const void *right) {
  const double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

typedef struct results {
  int count;
  double medians[BENCH_MOST_CONTENDERS], bests[BENCH_MOST_CONTENDERS];
} results;

static void print_json(const bench_benchmark *benchmark, const results *times) {
  json_t *medians = json_object(), *bests = json_object();
  for (int i = 0; i < times->count; i++) {
    json_object_set_new(medians, benchmark->contenders[i].name, json_real(times->medians[i]));
    json_object_set_new(bests, benchmark->contenders[i].name, json_real(times->bests[i]));
  }
  cli_print_json(json_pack("{ss sI so so}", "case", benchmark->name, "bytes",
                           (json_int_t)benchmark->bytes, "median_seconds", medians, "best_seconds",
                           bests));
}

static void print_row(bench_session *session, const bench_benchmark *benchmark,
                      const results *times) {
  if (!session->last_case || strcmp(session->last_case, benchmark->name) != 0) {
    printf("\n| %-18s |", benchmark->name);
    for (int i = 0; i < times->count; i++)
      printf(" %*s |", i ? 18 : 9, benchmark->contenders[i].name);
    printf("\n|%.20s|", "--------------------");
    for (int i = 0; i < times->count; i++) printf("%.*s:|", i ? 19 : 10, "-------------------");
    putchar('\n');
  }
  session->last_case = benchmark->name;
  const bool small = benchmark->bytes < 1 << 20;
  printf("| %14.4g %s |", ldexp((double)benchmark->bytes, small ? -10 : -20),
         small ? "KiB" : "MiB");
  for (int i = 0; i < times->count; i++) {
    const double seconds = times->medians[i];
    const double value = seconds * (seconds < 1e-3 ? 1e6 : 1e3);
    printf(" %6.*f %s", value < 10 ? 2 : value < 1000, value, seconds < 1e-3 ? "us" : "ms");
    if (i > 0) printf(" (%5.2fx)", seconds / times->medians[0]);
    printf(" |");
  }
  putchar('\n');
}

tess_status bench_run(bench_session *session, const bench_benchmark *benchmark) {
  results times = {0};
  while (times.count < BENCH_MOST_CONTENDERS && benchmark->contenders[times.count].name) {
    TESS_TRY(check_result(session->ctx, benchmark, &benchmark->contenders[times.count++]));
  }
  double samples[BENCH_MOST_CONTENDERS][BENCH_MOST_REPEATS];
  for (int64_t repeat = 0; repeat < session->repeats; repeat++) {
    for (int i = 0; i < times.count; i++) {
      TESS_TRY(
          take_sample(session->ctx, benchmark, &benchmark->contenders[i], &samples[i][repeat]));
    }
  }
  for (int i = 0; i < times.count; i++) {
    qsort(samples[i], (size_t)session->repeats, sizeof(double), compare_times);
    times.medians[i] = samples[i][session->repeats / 2];
    times.bests[i] = samples[i][0];
  }
  session->json ? print_json(benchmark, &times) : print_row(session, benchmark, &times);
  fflush(stdout);
  return TESS_OK;
}

tess_status bench_expect_equal(tess_array *actual, tess_array *expected) {
  double error;
  TESS_TRY(tess_item(tess_max(tess_abs(tess_sub(actual, expected)), TESS_ALL_AXES), &error));
  return error == 0 ? TESS_OK : tess_fail(TESS_ERROR_DAMAGED, "the result is wrong by %g", error);
}

void *bench_allocate(tess_context *ctx, int64_t bytes) {
  enum { HUGE_PAGE = 2 << 20 };
  const size_t size = (size_t)(bytes / HUGE_PAGE + 1) * HUGE_PAGE;
  void *memory = aligned_alloc(HUGE_PAGE, size);
  const tess_status mine =
      memory ? TESS_OK : tess_fail(TESS_ERROR_MEMORY, "out of memory for %zu bytes", size);
  if (tess_agree(ctx, mine) != TESS_OK || !memory) {
    free(memory);
    return NULL;
  }
  madvise(memory, size, MADV_HUGEPAGE); /* only advice */
  return memset(memory, 0, size);
}

int64_t bench_side(int64_t bytes) { return (int64_t)sqrt((double)bytes / sizeof(float)); }
