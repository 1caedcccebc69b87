/* The moves as a user of plain MPI would write them, with buffers and datatypes ready. */
#include <mpi.h>
#include <stdlib.h>

#include "bench/move.h"

/* MPI's arguments for each rank: of its block of the own rows, and of its whole rows. */
typedef struct equipment {
  int *block_counts, *block_offsets, *row_counts, *row_offsets;
  int *ones, *send_bytes, *receive_bytes;
  MPI_Datatype *blocks, *runs;
  float *packed;
} equipment;

static tess_status copy_result(void *work) {
  bench_move *m = work;
  memcpy(m->result, m->expected, m->result_bytes);
  return TESS_OK;
}

static tess_status all_to_all_typed(void *work) {
  bench_move *m = work;
  const equipment *e = m->equipment;
  MPI_Alltoallw(m->source, e->ones, e->send_bytes, e->blocks, m->result, e->ones, e->receive_bytes,
                e->runs, MPI_COMM_WORLD);
  return TESS_OK;
}

/* A rank's own block goes straight to its place. */
static tess_status all_to_all_packed(void *work) {
  bench_move *m = work;
  const equipment *e = m->equipment;
  const int rows = bench_extent(m, m->rank);
  for (int peer = 0; peer < m->ranks; peer++) {
    float *block = (peer == m->rank ? m->result : e->packed) + e->block_offsets[peer];
    const float *first = m->source + bench_start(m, peer);
    const int64_t width = bench_extent(m, peer);
    for (int64_t row = 0; row < rows; row++) {
      memcpy(block + row * width, first + row * m->side, (size_t)width * sizeof(float));
    }
  }
  MPI_Alltoallv(e->packed, e->block_counts, e->block_offsets, MPI_FLOAT, m->result, e->block_counts,
                e->block_offsets, MPI_FLOAT, MPI_COMM_WORLD);
  return TESS_OK;
}

static tess_status all_gather(void *work) {
  bench_move *m = work;
  const equipment *e = m->equipment;
  const int count = e->row_counts[m->rank];
  if (m->side % m->ranks == 0) {
    MPI_Allgather(m->source, count, MPI_FLOAT, m->result, count, MPI_FLOAT, MPI_COMM_WORLD);
  } else {
    MPI_Allgatherv(m->source, count, MPI_FLOAT, m->result, e->row_counts, e->row_offsets, MPI_FLOAT,
                   MPI_COMM_WORLD);
  }
  return TESS_OK;
}

static tess_status reduce_scatter(void *work) {
  bench_move *m = work;
  const equipment *e = m->equipment;
  MPI_Reduce_scatter(m->source, m->result, e->row_counts, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  return TESS_OK;
}

static tess_status all_reduce(void *work) {
  bench_move *m = work;
  MPI_Allreduce(m->source, m->result, m->side * m->side, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  return TESS_OK;
}

static void add(float *restrict sums, const float *terms, int count) {
  for (int i = 0; i < count; i++) sums[i] += terms[i];
}

/* Each rank trades a share with each other in turn, and adds up the terms of its own. */
static void sum_own_share(const bench_move *m, float *sums) {
  const equipment *e = m->equipment;
  const int count = e->row_counts[m->rank];
  const float *own = m->source + e->row_offsets[m->rank];
  if (m->ranks == 1) memcpy(sums, own, (size_t)count * sizeof(float));
  for (int turn = 1; turn < m->ranks; turn++) {
    const int to = (m->rank + turn) % m->ranks, from = (m->rank + m->ranks - turn) % m->ranks;
    MPI_Sendrecv(m->source + e->row_offsets[to], e->row_counts[to], MPI_FLOAT, to, 0,
                 turn == 1 ? sums : e->packed, count, MPI_FLOAT, from, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    add(sums, turn == 1 ? own : e->packed, count);
  }
}

static tess_status reduce_scatter_by_hand(void *work) {
  sum_own_share(work, ((bench_move *)work)->result);
  return TESS_OK;
}

static tess_status all_reduce_by_hand(void *work) {
  bench_move *m = work;
  const equipment *e = m->equipment;
  sum_own_share(m, m->result + e->row_offsets[m->rank]);
  MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_FLOAT, m->result, e->row_counts, e->row_offsets, MPI_FLOAT,
                 MPI_COMM_WORLD);
  return TESS_OK;
}

static void describe_peer(const bench_move *m, equipment *e, int peer) {
  const int own = bench_extent(m, m->rank), theirs = bench_extent(m, peer);
  const int start = bench_start(m, peer);
  e->block_counts[peer] = peer == m->rank ? 0 : own * theirs;
  e->block_offsets[peer] = own * start;
  e->row_counts[peer] = theirs * m->side;
  e->row_offsets[peer] = start * m->side;
  e->ones[peer] = 1;
  e->send_bytes[peer] = start * (int)sizeof(float);
  e->receive_bytes[peer] = e->block_offsets[peer] * (int)sizeof(float);
  MPI_Type_vector(own, theirs, m->side, MPI_FLOAT, &e->blocks[peer]);
  MPI_Type_contiguous(own * theirs, MPI_FLOAT, &e->runs[peer]);
  MPI_Type_commit(&e->blocks[peer]);
  MPI_Type_commit(&e->runs[peer]);
}

static tess_status equip(bench_move *m) {
  equipment *e = m->equipment = bench_allocate(m->ctx, sizeof *e);
  if (!e) return tess_last_status();
  int **lists[] = {&e->block_counts, &e->block_offsets, &e->row_counts,   &e->row_offsets,
                   &e->ones,         &e->send_bytes,    &e->receive_bytes};
  const int64_t list_count = sizeof lists / sizeof *lists;
  e->packed = bench_allocate(m->ctx, (int64_t)m->source_bytes);
  if (e->packed) *lists[0] = bench_allocate(m->ctx, list_count * m->ranks * (int64_t)sizeof(int));
  if (*lists[0]) e->blocks = bench_allocate(m->ctx, 2 * m->ranks * (int64_t)sizeof(MPI_Datatype));
  if (!e->blocks) return tess_last_status();
  e->runs = e->blocks + m->ranks;
  for (int64_t i = 1; i < list_count; i++) *lists[i] = *lists[i - 1] + m->ranks;
  for (int peer = 0; peer < m->ranks; peer++) describe_peer(m, e, peer);
  return TESS_OK;
}

static void unequip(bench_move *m) {
  equipment *e = m->equipment;
  if (!e) return;
  for (int i = 0; e->blocks && i < 2 * m->ranks; i++) MPI_Type_free(&e->blocks[i]);
  free(e->blocks);
  free(e->block_counts);
  free(e->packed);
  free(e);
}

const bench_baselines bench_mpi_baselines = {
    .equip = equip,
    .unequip = unequip,
    .copy = {"memcpy", copy_result, bench_check_result},
    .exchanges = {
        [BENCH_ROWS_TO_COLUMNS] = {{"MPI_Alltoallw", all_to_all_typed, bench_check_result},
                                   {"packed Alltoallv", all_to_all_packed, bench_check_result}},
        [BENCH_ALL_GATHER] = {{"MPI_Allgather", all_gather, bench_check_result}},
        [BENCH_REDUCE_SCATTER] = {{"MPI_Reduce_scatter", reduce_scatter, bench_check_result},
                                  {"Sendrecv and add", reduce_scatter_by_hand, bench_check_result}},
        [BENCH_ALL_REDUCE] = {{"MPI_Allreduce", all_reduce, bench_check_result},
                              {"Sendrecv and add", all_reduce_by_hand, bench_check_result}}}};
