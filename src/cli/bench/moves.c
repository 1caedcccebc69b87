/* Moves of a square matrix. Tessera makes and releases its result in each run, which the baselines
 * do not. */
#include <dlfcn.h>
#include <stdlib.h>

#include "bench/cases.h"
#include "bench/move.h"

/* So that a sample is long beside the barrier that ends it. */
enum { SAMPLE_BYTES = 32 << 20, MOST_RUNS = 1000 };

/* On the mesh x. */
static const struct {
  const char *from, *to;
} specs[] = {[BENCH_ROWS_TO_COLUMNS] = {"x,_", "_,x"},
             [BENCH_ALL_GATHER] = {"x,_", "_,_"},
             [BENCH_REDUCE_SCATTER] = {"_,_ partial(x)", "x,_"},
             [BENCH_ALL_REDUCE] = {"_,_ partial(x)", "_,_"},
             [BENCH_TRANSPOSE] = {"x,_", "_,x"}};

static tess_array *moved(const bench_move *m) {
  if (m->kind != BENCH_TRANSPOSE) return tess_reshard(m->source_array, m->to);
  tess_array *transposed = tess_permute(m->source_array, TESS_AXES(1, 0));
  tess_tile tile; /* asking for it turns the view into a copy */
  return tess_array_tile(transposed, &tile) == TESS_OK ? transposed : NULL;
}

static tess_status run_tessera(void *work) { return tess_status_of(moved(work)); }

static tess_status check_tessera(void *work) {
  return bench_expect_equal(moved(work), ((bench_move *)work)->expected_array);
}

/* Whole numbers, so that any sum of them over the ranks is exact. */
static float value_at(int64_t row, int64_t column) { return (float)((row * 31 + column) % 1021); }

/* Fills the source or the expected result, both on the host and as an array. */
static tess_status make_side(bench_move *m, bool is_result, int terms) {
  const tess_shape shape = TESS_SHAPE(m->side, m->side);
  const tess_sharding *sharding = is_result ? m->to : m->from;
  const bool transposed = is_result && m->kind == BENCH_TRANSPOSE;
  tess_shard shard;
  TESS_TRY(tess_sharding_shard(sharding, shape, m->rank, &shard));
  const int64_t bytes = tess_shape_count(shard.shape) * (int64_t)sizeof(float);
  float *values = bench_allocate(m->ctx, bytes);
  if (!values) return tess_last_status();
  float *next = values;
  for (int64_t i = shard.origin[0]; i < shard.origin[0] + shard.shape.dims[0]; i++) {
    for (int64_t j = shard.origin[1]; j < shard.origin[1] + shard.shape.dims[1]; j++) {
      *next++ = (float)terms * (transposed ? value_at(j, i) : value_at(i, j));
    }
  }
  tess_array *array = tess_from_tile(m->ctx, TESS_F32, shape, values, sharding, NULL);
  *(is_result ? &m->expected : &m->source) = values;
  *(is_result ? &m->result_bytes : &m->source_bytes) = (size_t)bytes;
  *(is_result ? &m->expected_array : &m->source_array) = array;
  return tess_status_of(array);
}

static tess_status set_up(bench_move *m, const bench_baselines *baselines) {
  tess_mesh *mesh = tess_mesh_create(m->ctx, "x=-1");
  m->from = tess_sharding_named(mesh, specs[m->kind].from);
  m->to = tess_sharding_named(mesh, specs[m->kind].to);
  TESS_TRY(make_side(m, false, 1));
  TESS_TRY(make_side(m, true, strstr(specs[m->kind].from, "partial") ? m->ranks : 1));
  m->result = bench_allocate(m->ctx, (int64_t)m->result_bytes);
  return m->result ? baselines->equip(m) : tess_last_status();
}

static tess_status measure_at(bench_session *session, const char *name, int64_t side,
                              bench_move_kind kind) {
  tess_context *ctx = session->ctx;
  const bench_baselines *baselines = session->baselines;
  bench_move m = {ctx, kind, tess_rank(ctx), tess_rank_count(ctx), (int)side};
  const int64_t bytes = side * side * (int64_t)sizeof(float);
  const int64_t runs = (SAMPLE_BYTES + bytes / 2) / bytes;
  const bench_benchmark benchmark = {name,
                                     bytes,
                                     runs > MOST_RUNS ? MOST_RUNS : runs + (runs == 0),
                                     &m,
                                     {{"Tessera", run_tessera, check_tessera},
                                      baselines->copy,
                                      baselines->exchanges[kind][0],
                                      baselines->exchanges[kind][1]},
                                     .warms_up = true};
  tess_status status = set_up(&m, baselines);
  if (status == TESS_OK) status = bench_run(session, &benchmark);
  baselines->unequip(&m);
  free(m.source);
  free(m.expected);
  free(m.result);
  return status;
}

tess_status bench_rows_to_columns(bench_session *session, const char *name, int64_t bytes) {
  return measure_at(session, name, bench_side(bytes), BENCH_ROWS_TO_COLUMNS);
}

tess_status bench_uneven(bench_session *session, const char *name, int64_t bytes) {
  return measure_at(session, name, bench_side(bytes) - 1, BENCH_ROWS_TO_COLUMNS);
}

tess_status bench_transpose(bench_session *session, const char *name, int64_t bytes) {
  return measure_at(session, name, bench_side(bytes), BENCH_TRANSPOSE);
}

tess_status bench_all_gather(bench_session *session, const char *name, int64_t bytes) {
  return measure_at(session, name, bench_side(bytes), BENCH_ALL_GATHER);
}

tess_status bench_reduce_scatter(bench_session *session, const char *name, int64_t bytes) {
  return measure_at(session, name, bench_side(bytes), BENCH_REDUCE_SCATTER);
}

tess_status bench_all_reduce(bench_session *session, const char *name, int64_t bytes) {
  return measure_at(session, name, bench_side(bytes), BENCH_ALL_REDUCE);
}

/* The loader finds the module where it found the library. */
static tess_status load_nccl_baselines(const bench_baselines **baselines) {
  void *module = dlopen("libtessera-bench-nccl.so", RTLD_NOW);
  const bench_baselines *found = module ? dlsym(module, "bench_nccl_baselines") : NULL;
  if (!found) {
    return tess_fail(TESS_ERROR_NOT_FOUND, "the baselines for NCCL did not load (%s)", dlerror());
  }
  *baselines = found;
  return TESS_OK;
}

tess_status bench_open_baselines(bench_session *session, const tess_setup *setup) {
  const bench_baselines *baselines = &bench_mpi_baselines;
  if (strcmp(setup->transport, "nccl") == 0) {
    TESS_TRY(tess_agree(session->ctx, load_nccl_baselines(&baselines)));
  }
  session->baselines = baselines;
  return baselines->open ? baselines->open(session->ctx) : TESS_OK;
}

void bench_close_baselines(bench_session *session) {
  if (session->baselines && session->baselines->close) session->baselines->close();
}
