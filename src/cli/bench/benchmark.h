/* A benchmark: Tessera and its baselines take turns at one piece of work, and each one's median
 * time is reported. Every call here is collective. */
#ifndef TESS_CLI_BENCH_BENCHMARK_H
#define TESS_CLI_BENCH_BENCHMARK_H

#include <tessera/tessera.h>

enum { BENCH_MOST_CONTENDERS = 4, BENCH_MOST_REPEATS = 1001 };

typedef struct bench_session {
  tess_context *ctx;
  int64_t repeats;
  const char *folder;                      /* for checkpoints */
  const struct bench_baselines *baselines; /* for moves */
  bool json;
  const char *last_case; /* whose table is being printed */
} bench_session;

/* Only `run` is timed. `prepare` and `check` may be NULL. */
typedef struct bench_contender {
  const char *name;
  tess_status (*run)(void *work);
  tess_status (*check)(void *work); /* after a first run, which is not timed */
  tess_status (*prepare)(void *work);
} bench_contender;

typedef struct bench_benchmark {
  const char *name;
  int64_t bytes;
  int64_t runs_per_sample;
  void *work;
  bench_contender contenders[BENCH_MOST_CONTENDERS]; /* Tessera first */
  /* An untimed run comes before each sample. Baselines share their buffers, so without it all but
   * the first would start with them in the cache. */
  bool warms_up;
} bench_benchmark;

tess_status bench_run(bench_session *session, const bench_benchmark *benchmark);

/* Local. Sleeps within a run, and leaves that time out. */
void bench_pause(double seconds);

/* Fails unless the two hold the same values. */
tess_status bench_expect_equal(tess_array *actual, tess_array *expected);

/* Zeroed host memory, on huge pages as Tessera's own is. NULL on every rank if one has none. */
void *bench_allocate(tess_context *ctx, int64_t bytes);

/* The side of the largest square of f32 that fits. */
int64_t bench_side(int64_t bytes);

#endif
