/* Moves of a square matrix, beside memcpy and what a user of plain MPI would write. Tessera makes
 * and releases its result in each run. The baselines have their buffers and datatypes ready. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#include "bench/cases.h"

/* So that a sample is long beside the barrier that ends it. */
enum { SAMPLE_BYTES = 32 << 20, MOST_RUNS = 1000 };

typedef struct move {
  int rank, ranks, side;
  bool transposes;
  tess_sharding *from, *to;
  tess_array *source, *expected;
  size_t source_bytes, result_bytes;
  float *host_source, *host_expected, *host_result, *packed;
  /* For each rank: where its share of either axis starts, and its extent; then MPI's arguments. */
  int *starts, *extents, *send_counts, *send_offsets, *receive_counts, *receive_offsets;
  int *whole_counts, *whole_offsets, *ones, *send_bytes, *receive_bytes;
  MPI_Datatype *blocks, *runs;
} move;

typedef struct move_kind {
  const char *from, *to; /* specs on the mesh x */
  bool transposes;
  bench_contender baselines[BENCH_MOST_CONTENDERS - 2];
} move_kind;

static tess_array *moved(const move *m) {
  if (!m->transposes) return tess_reshard(m->source, m->to);
  tess_array *transposed = tess_permute(m->source, TESS_AXES(1, 0));
  tess_tile tile; /* asking for it turns the view into a copy */
  return tess_array_tile(transposed, &tile) == TESS_OK ? transposed : NULL;
}

static tess_status run_tessera(void *work) { return tess_status_of(moved(work)); }

static tess_status check_tessera(void *work) {
  return bench_expect_equal(moved(work), ((move *)work)->expected);
}

static tess_status check_host(void *work) {
  move *m = work;
  const bool right = memcmp(m->host_result, m->host_expected, m->result_bytes) == 0;
  memset(m->host_result, 0, m->result_bytes);
  return right ? TESS_OK : tess_fail(TESS_ERROR_DAMAGED, "the result is wrong");
}

static tess_status copy_result(void *work) {
  move *m = work;
  memcpy(m->host_result, m->host_expected, m->result_bytes);
  return TESS_OK;
}

static tess_status all_to_all_typed(void *work) {
  move *m = work;
  MPI_Alltoallw(m->host_source, m->ones, m->send_bytes, m->blocks, m->host_result, m->ones,
                m->receive_bytes, m->runs, MPI_COMM_WORLD);
  return TESS_OK;
}

/* A rank's own block goes straight to its place. */
static tess_status all_to_all_packed(void *work) {
  move *m = work;
  for (int64_t row = 0; row < m->extents[m->rank]; row++) {
    for (int peer = 0; peer < m->ranks; peer++) {
      float *block = peer == m->rank ? m->host_result + m->receive_offsets[peer]
                                     : m->packed + m->send_offsets[peer];
      memcpy(block + row * m->extents[peer], m->host_source + row * m->side + m->starts[peer],
             (size_t)m->extents[peer] * sizeof(float));
    }
  }
  MPI_Alltoallv(m->packed, m->send_counts, m->send_offsets, MPI_FLOAT, m->host_result,
                m->receive_counts, m->receive_offsets, MPI_FLOAT, MPI_COMM_WORLD);
  return TESS_OK;
}

static tess_status all_gather(void *work) {
  move *m = work;
  const int count = m->whole_counts[m->rank];
  if (m->side % m->ranks == 0) {
    MPI_Allgather(m->host_source, count, MPI_FLOAT, m->host_result, count, MPI_FLOAT,
                  MPI_COMM_WORLD);
  } else {
    MPI_Allgatherv(m->host_source, count, MPI_FLOAT, m->host_result, m->whole_counts,
                   m->whole_offsets, MPI_FLOAT, MPI_COMM_WORLD);
  }
  return TESS_OK;
}

static tess_status reduce_scatter(void *work) {
  move *m = work;
  MPI_Reduce_scatter(m->host_source, m->host_result, m->whole_counts, MPI_FLOAT, MPI_SUM,
                     MPI_COMM_WORLD);
  return TESS_OK;
}

static tess_status all_reduce(void *work) {
  move *m = work;
  MPI_Allreduce(m->host_source, m->host_result, m->side * m->side, MPI_FLOAT, MPI_SUM,
                MPI_COMM_WORLD);
  return TESS_OK;
}

static void add(float *restrict sums, const float *terms, int count) {
  for (int i = 0; i < count; i++) sums[i] += terms[i];
}

/* Each rank trades a share with each other in turn, and adds up the terms of its own. */
static void sum_own_share(move *m, float *sums) {
  const int count = m->whole_counts[m->rank];
  const float *own = m->host_source + m->whole_offsets[m->rank];
  if (m->ranks == 1) memcpy(sums, own, (size_t)count * sizeof(float));
  for (int turn = 1; turn < m->ranks; turn++) {
    const int to = (m->rank + turn) % m->ranks, from = (m->rank + m->ranks - turn) % m->ranks;
    MPI_Sendrecv(m->host_source + m->whole_offsets[to], m->whole_counts[to], MPI_FLOAT, to, 0,
                 turn == 1 ? sums : m->packed, count, MPI_FLOAT, from, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    add(sums, turn == 1 ? own : m->packed, count);
  }
}

static tess_status reduce_scatter_by_hand(void *work) {
  sum_own_share(work, ((move *)work)->host_result);
  return TESS_OK;
}

static tess_status all_reduce_by_hand(void *work) {
  move *m = work;
  sum_own_share(m, m->host_result + m->whole_offsets[m->rank]);
  MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, m->host_result, m->whole_counts, m->whole_offsets,
                 MPI_FLOAT, MPI_COMM_WORLD);
  return TESS_OK;
}

static void describe_peer(move *m, int peer) {
  const int own = m->extents[m->rank], theirs = m->extents[peer];
  m->send_counts[peer] = m->receive_counts[peer] = peer == m->rank ? 0 : own * theirs;
  m->send_offsets[peer] = m->receive_offsets[peer] = own * m->starts[peer];
  m->whole_counts[peer] = theirs * m->side;
  m->whole_offsets[peer] = m->starts[peer] * m->side;
  m->ones[peer] = 1;
  m->send_bytes[peer] = m->starts[peer] * (int)sizeof(float);
  m->receive_bytes[peer] = m->receive_offsets[peer] * (int)sizeof(float);
  MPI_Type_vector(own, theirs, m->side, MPI_FLOAT, &m->blocks[peer]);
  MPI_Type_contiguous(own * theirs, MPI_FLOAT, &m->runs[peer]);
  MPI_Type_commit(&m->blocks[peer]);
  MPI_Type_commit(&m->runs[peer]);
}

static tess_status describe_peers(tess_context *ctx, move *m) {
  int **lists[] = {&m->starts,         &m->extents,         &m->send_counts,  &m->send_offsets,
                   &m->receive_counts, &m->receive_offsets, &m->whole_counts, &m->whole_offsets,
                   &m->ones,           &m->send_bytes,      &m->receive_bytes};
  const int64_t list_count = sizeof lists / sizeof *lists;
  m->starts = bench_allocate(ctx, list_count * m->ranks * (int64_t)sizeof(int));
  if (m->starts) m->blocks = bench_allocate(ctx, 2 * m->ranks * (int64_t)sizeof(MPI_Datatype));
  if (!m->blocks) return tess_last_status();
  m->runs = m->blocks + m->ranks;
  for (int64_t i = 1; i < list_count; i++) *lists[i] = *lists[i - 1] + m->ranks;
  for (int peer = 0, start = 0; peer < m->ranks; start += m->extents[peer++]) {
    m->starts[peer] = start;
    m->extents[peer] = m->side / m->ranks + (peer < m->side % m->ranks);
  }
  for (int peer = 0; peer < m->ranks; peer++) describe_peer(m, peer);
  return TESS_OK;
}

/* Whole numbers, so that any sum of them over the ranks is exact. */
static float value_at(int64_t row, int64_t column) { return (float)((row * 31 + column) % 1021); }

/* Fills the source or the expected result, both on the host and as an array. */
static tess_status make_side(tess_context *ctx, move *m, bool is_result, int terms) {
  const tess_shape shape = TESS_SHAPE(m->side, m->side);
  const tess_sharding *sharding = is_result ? m->to : m->from;
  tess_shard shard;
  TESS_TRY(tess_sharding_shard(sharding, shape, m->rank, &shard));
  const int64_t bytes = tess_shape_count(shard.shape) * (int64_t)sizeof(float);
  float *values = bench_allocate(ctx, bytes);
  if (!values) return tess_last_status();
  float *next = values;
  for (int64_t i = shard.origin[0]; i < shard.origin[0] + shard.shape.dims[0]; i++) {
    for (int64_t j = shard.origin[1]; j < shard.origin[1] + shard.shape.dims[1]; j++) {
      *next++ = (float)terms * (is_result && m->transposes ? value_at(j, i) : value_at(i, j));
    }
  }
  tess_array *array = tess_from_tile(ctx, TESS_F32, shape, values, sharding, NULL);
  *(is_result ? &m->host_expected : &m->host_source) = values;
  *(is_result ? &m->result_bytes : &m->source_bytes) = (size_t)bytes;
  *(is_result ? &m->expected : &m->source) = array;
  return tess_status_of(array);
}

static tess_status set_up(tess_context *ctx, move *m, const move_kind *kind) {
  tess_mesh *mesh = tess_mesh_create(ctx, "x=-1");
  m->from = tess_sharding_named(mesh, kind->from);
  m->to = tess_sharding_named(mesh, kind->to);
  TESS_TRY(make_side(ctx, m, false, 1));
  TESS_TRY(make_side(ctx, m, true, strstr(kind->from, "partial") ? m->ranks : 1));
  m->host_result = bench_allocate(ctx, (int64_t)m->result_bytes);
  if (m->host_result) m->packed = bench_allocate(ctx, (int64_t)m->source_bytes);
  return m->packed ? describe_peers(ctx, m) : tess_last_status();
}

static void take_down(move *m) {
  for (int i = 0; m->blocks && i < 2 * m->ranks; i++) MPI_Type_free(&m->blocks[i]);
  void *owned[] = {m->host_source, m->host_expected, m->host_result,
                   m->packed,      m->starts,        m->blocks};
  for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
}

static tess_status race_at(bench_session *session, const char *name, int64_t side,
                           const move_kind *kind) {
  tess_context *ctx = session->ctx;
  move m = {tess_rank(ctx), tess_rank_count(ctx), (int)side, kind->transposes};
  const int64_t bytes = side * side * (int64_t)sizeof(float);
  const int64_t runs = (SAMPLE_BYTES + bytes / 2) / bytes;
  const bench_race race = {name,
                           bytes,
                           runs > MOST_RUNS ? MOST_RUNS : runs + (runs == 0),
                           &m,
                           {{"Tessera", run_tessera, check_tessera},
                            {"memcpy", copy_result, check_host},
                            kind->baselines[0],
                            kind->baselines[1]}};
  tess_status status = set_up(ctx, &m, kind);
  if (status == TESS_OK) status = bench_run(session, &race);
  take_down(&m);
  return status;
}

static const move_kind rows_to_columns = {
    "x,_", "_,x",
    .baselines = {{"MPI_Alltoallw", all_to_all_typed, check_host},
                  {"packed Alltoallv", all_to_all_packed, check_host}}};

tess_status bench_rows_to_columns(bench_session *session, const char *name, int64_t bytes) {
  return race_at(session, name, bench_side(bytes), &rows_to_columns);
}

tess_status bench_uneven(bench_session *session, const char *name, int64_t bytes) {
  return race_at(session, name, bench_side(bytes) - 1, &rows_to_columns);
}

tess_status bench_transpose(bench_session *session, const char *name, int64_t bytes) {
  static const move_kind kind = {"x,_", "_,x", .transposes = true};
  return race_at(session, name, bench_side(bytes), &kind);
}

tess_status bench_all_gather(bench_session *session, const char *name, int64_t bytes) {
  static const move_kind kind = {"x,_", "_,_",
                                 .baselines = {{"MPI_Allgather", all_gather, check_host}}};
  return race_at(session, name, bench_side(bytes), &kind);
}

tess_status bench_reduce_scatter(bench_session *session, const char *name, int64_t bytes) {
  static const move_kind kind = {
      "_,_ partial(x)", "x,_",
      .baselines = {{"MPI_Reduce_scatter", reduce_scatter, check_host},
                    {"Sendrecv and add", reduce_scatter_by_hand, check_host}}};
  return race_at(session, name, bench_side(bytes), &kind);
}

tess_status bench_all_reduce(bench_session *session, const char *name, int64_t bytes) {
  static const move_kind kind = {
      "_,_ partial(x)", "_,_",
      .baselines = {{"MPI_Allreduce", all_reduce, check_host},
                    {"Sendrecv and add", all_reduce_by_hand, check_host}}};
  return race_at(session, name, bench_side(bytes), &kind);
}
