/* The moves as a user of plain CUDA and NCCL would write them, on a blocking communicator and with
 * buffers ready. They run on the context's stream, so the barrier that ends a sample waits for
 * them. */
#include <mpi.h>
#include <nccl.h>
#include <stdlib.h>
#include <tessera/cuda.h>

#include "bench/move.h"

/* In device memory. */
typedef struct nccl_equipment {
  float *source, *expected, *result, *packed;
} nccl_equipment;

static ncclComm_t world;
static cudaStream_t stream;

static tess_status cuda(cudaError_t code) {
  if (code == cudaSuccess) return TESS_OK;
  cudaGetLastError(); /* or the library's next launch would report it */
  return tess_fail(TESS_ERROR_DEVICE, "CUDA failed: %s", cudaGetErrorString(code));
}

static tess_status nccl(ncclResult_t code) {
  if (code == ncclSuccess) return TESS_OK;
  return tess_fail(TESS_ERROR_COMMUNICATION, "NCCL failed: %s", ncclGetErrorString(code));
}

/* For a step that the other ranks would wait for: they cannot be told of its failure. */
static tess_status or_abort(tess_status status) {
  if (status == TESS_OK) return TESS_OK;
  fprintf(stderr, "tessera: a baseline failed: %s\n", tess_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
  return status;
}

/* The group's end reports a failure of any call within it. */
static tess_status in_group(const bench_move *m, void (*with_peer)(const bench_move *, int)) {
  or_abort(nccl(ncclGroupStart()));
  for (int peer = 0; peer < m->ranks; peer++) with_peer(m, peer);
  return or_abort(nccl(ncclGroupEnd()));
}

static size_t rows_before(const bench_move *m, int rank) {
  return (size_t)bench_start(m, rank) * m->side;
}

static size_t rows_of(const bench_move *m, int rank) {
  return (size_t)bench_extent(m, rank) * m->side;
}

static size_t blocks_before(const bench_move *m, int rank) {
  return (size_t)bench_start(m, rank) * bench_extent(m, m->rank);
}

static tess_status copy_result(void *work) {
  const bench_move *m = work;
  const nccl_equipment *e = m->equipment;
  return cuda(
      cudaMemcpyAsync(e->result, e->expected, m->result_bytes, cudaMemcpyDeviceToDevice, stream));
}

static void trade_blocks(const bench_move *m, int peer) {
  const nccl_equipment *e = m->equipment;
  const size_t count = (size_t)bench_extent(m, peer) * bench_extent(m, m->rank);
  if (peer == m->rank || count == 0) return;
  ncclSend(e->packed + blocks_before(m, peer), count, ncclFloat, peer, world, stream);
  ncclRecv(e->result + blocks_before(m, peer), count, ncclFloat, peer, world, stream);
}

/* A rank's own block goes straight to its place. */
static tess_status all_to_all(void *work) {
  const bench_move *m = work;
  const nccl_equipment *e = m->equipment;
  for (int peer = 0; peer < m->ranks; peer++) {
    float *block = (peer == m->rank ? e->result : e->packed) + blocks_before(m, peer);
    const size_t width = bench_extent(m, peer) * sizeof(float);
    or_abort(cuda(cudaMemcpy2DAsync(block, width, e->source + bench_start(m, peer),
                                    m->side * sizeof(float), width, bench_extent(m, m->rank),
                                    cudaMemcpyDeviceToDevice, stream)));
  }
  return in_group(m, trade_blocks);
}

static void broadcast_rows(const bench_move *m, int root) {
  const nccl_equipment *e = m->equipment;
  ncclBroadcast(e->source, e->result + rows_before(m, root), rows_of(m, root), ncclFloat, root,
                world, stream);
}

static tess_status all_gather(void *work) {
  const bench_move *m = work;
  const nccl_equipment *e = m->equipment;
  if (m->side % m->ranks != 0) return in_group(m, broadcast_rows);
  return or_abort(
      nccl(ncclAllGather(e->source, e->result, rows_of(m, 0), ncclFloat, world, stream)));
}

static void reduce_rows(const bench_move *m, int root) {
  const nccl_equipment *e = m->equipment;
  ncclReduce(e->source + rows_before(m, root), e->result, rows_of(m, root), ncclFloat, ncclSum,
             root, world, stream);
}

static tess_status reduce_scatter(void *work) {
  const bench_move *m = work;
  const nccl_equipment *e = m->equipment;
  if (m->side % m->ranks != 0) return in_group(m, reduce_rows);
  return or_abort(nccl(
      ncclReduceScatter(e->source, e->result, rows_of(m, 0), ncclFloat, ncclSum, world, stream)));
}

static tess_status all_reduce(void *work) {
  const bench_move *m = work;
  const nccl_equipment *e = m->equipment;
  return or_abort(nccl(ncclAllReduce(e->source, e->result, rows_before(m, m->ranks), ncclFloat,
                                     ncclSum, world, stream)));
}

static tess_status check(void *work) {
  bench_move *m = work;
  const nccl_equipment *e = m->equipment;
  TESS_TRY(
      cuda(cudaMemcpyAsync(m->result, e->result, m->result_bytes, cudaMemcpyDeviceToHost, stream)));
  TESS_TRY(cuda(cudaMemsetAsync(e->result, 0, m->result_bytes, stream)));
  TESS_TRY(cuda(cudaStreamSynchronize(stream)));
  return bench_check_result(m);
}

static tess_status upload(float **buffer, const float *values, size_t bytes) {
  TESS_TRY(cuda(cudaMalloc((void **)buffer, bytes)));
  return cuda(cudaMemcpyAsync(*buffer, values, bytes, cudaMemcpyHostToDevice, stream));
}

static tess_status equip_here(bench_move *m) {
  nccl_equipment *e = m->equipment = calloc(1, sizeof *e);
  if (!e) return tess_fail(TESS_ERROR_MEMORY, "out of memory");
  TESS_TRY(upload(&e->source, m->source, m->source_bytes));
  TESS_TRY(upload(&e->packed, m->source, m->source_bytes));
  TESS_TRY(upload(&e->expected, m->expected, m->result_bytes));
  return upload(&e->result, m->result, m->result_bytes);
}

static tess_status equip(bench_move *m) { return tess_agree(m->ctx, equip_here(m)); }

static void unequip(bench_move *m) {
  nccl_equipment *e = m->equipment;
  if (!e) return;
  cudaFree(e->source);
  cudaFree(e->packed);
  cudaFree(e->expected);
  cudaFree(e->result);
  free(e);
}

/* This module has a CUDA runtime of its own, which has to be told the device. */
static tess_status prepare_to_connect(tess_context *ctx, ncclUniqueId *id) {
  int device;
  TESS_TRY(tess_cuda_device(ctx, &device));
  TESS_TRY(tess_cuda_stream(ctx, &stream));
  TESS_TRY(cuda(cudaSetDevice(device)));
  return tess_rank(ctx) == 0 ? nccl(ncclGetUniqueId(id)) : TESS_OK;
}

static tess_status connect_ranks(tess_context *ctx) {
  ncclUniqueId id;
  TESS_TRY(tess_agree(ctx, prepare_to_connect(ctx, &id)));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  return or_abort(nccl(ncclCommInitRank(&world, tess_rank_count(ctx), id, tess_rank(ctx))));
}

static void disconnect_ranks(void) {
  if (world) ncclCommDestroy(world);
}

const bench_baselines bench_nccl_baselines = {
    .open = connect_ranks,
    .close = disconnect_ranks,
    .equip = equip,
    .unequip = unequip,
    .copy = {"cudaMemcpy", copy_result, check},
    .exchanges = {[BENCH_ROWS_TO_COLUMNS] = {{"packed ncclSend", all_to_all, check}},
                  [BENCH_ALL_GATHER] = {{"ncclAllGather", all_gather, check}},
                  [BENCH_REDUCE_SCATTER] = {{"ncclReduceScatter", reduce_scatter, check}},
                  [BENCH_ALL_REDUCE] = {{"ncclAllReduce", all_reduce, check}}}};
