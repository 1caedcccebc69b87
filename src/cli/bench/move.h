/* A move of a square f32 matrix, and the table of what a user would write for it without Tessera.
 */
#ifndef TESS_CLI_BENCH_MOVE_H
#define TESS_CLI_BENCH_MOVE_H

#include <string.h>

#include "bench/benchmark.h"

typedef enum bench_move_kind {
  BENCH_ROWS_TO_COLUMNS,
  BENCH_ALL_GATHER,
  BENCH_REDUCE_SCATTER,
  BENCH_ALL_REDUCE,
  BENCH_TRANSPOSE,
  BENCH_MOVE_KINDS
} bench_move_kind;

/* The work of every contender. */
typedef struct bench_move {
  tess_context *ctx;
  bench_move_kind kind;
  int rank, ranks, side;
  tess_sharding *from, *to;
  tess_array *source_array, *expected_array;
  size_t source_bytes, result_bytes;
  float *source, *expected, *result; /* this rank's tiles, in host memory */
  void *equipment;                   /* the baselines' own */
} bench_move;

/* Where a rank's share of either axis starts, and its extent. */
static inline int bench_start(const bench_move *m, int rank) {
  const int longer = m->side % m->ranks;
  return rank * (m->side / m->ranks) + (rank < longer ? rank : longer);
}

static inline int bench_extent(const bench_move *m, int rank) {
  return bench_start(m, rank + 1) - bench_start(m, rank);
}

/* Whether `result` is what is expected. It is then cleared for the next contender. */
static inline tess_status bench_check_result(void *work) {
  bench_move *m = work;
  const bool right = memcmp(m->result, m->expected, m->result_bytes) == 0;
  memset(m->result, 0, m->result_bytes);
  return right ? TESS_OK : tess_fail(TESS_ERROR_DAMAGED, "the result is wrong");
}

/* Every entry is collective. `open` and `close` may be NULL. */
typedef struct bench_baselines {
  tess_status (*open)(tess_context *ctx);
  void (*close)(void);
  tess_status (*equip)(bench_move *m);
  void (*unequip)(bench_move *m); /* also after a failure */
  bench_contender copy;
  bench_contender exchanges[BENCH_MOVE_KINDS][BENCH_MOST_CONTENDERS - 2];
} bench_baselines;

extern const bench_baselines bench_mpi_baselines;

/* The one export of a module, so that `tessera` itself needs none of NVIDIA's libraries. */
extern __attribute__((visibility("default"))) const bench_baselines bench_nccl_baselines;

#endif
