/* What `tessera bench` measures. Each case runs at one size, which counts the global f32 data. */
#ifndef TESS_CLI_BENCH_CASES_H
#define TESS_CLI_BENCH_CASES_H

#include "bench/benchmark.h"

typedef tess_status bench_case(bench_session *session, const char *name, int64_t bytes);

bench_case bench_rows_to_columns, bench_uneven, bench_transpose;
bench_case bench_all_gather, bench_reduce_scatter, bench_all_reduce;
bench_case bench_save_rows, bench_save_columns, bench_restore_rows, bench_restore_columns;
bench_case bench_background_save;

/* Before and after the moves: plain NCCL where Tessera uses NCCL, and else plain MPI. */
tess_status bench_open_baselines(bench_session *session, const tess_setup *setup);
void bench_close_baselines(bench_session *session);

#endif
