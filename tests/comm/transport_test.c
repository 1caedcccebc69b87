/* Which transport the bytes take, and that a buffer waits for its slowest reader. Frees are
 * poisoned, so a buffer that went back too soon arrives as NaN. */
#include <string.h>
#include <sys/resource.h>
#include <tessera/mpi.h>
#include <unistd.h>

#include "array/tiles.h"

static tess_array *rows_of(tess_context *context, int64_t side) {
  return tess_iota(context, TESS_F32, TESS_SHAPE(side, side), tess_sharding_split(context, 0));
}

TEST(bytes_take_shared_memory_within_a_node_and_mpi_between_nodes) {
  const char *nodes = getenv("TESSERA_TEST_NODES");
  assert_int_equal(ctx->setup.node_count, nodes ? strtol(nodes, NULL, 10) : 1);
  const char *named = getenv("TESSERA_TRANSPORT");
  const bool lends = on_cpu() && !(named && strcmp(named, "mpi") == 0);
  const int near = lends ? ranks / ctx->setup.node_count - 1 : 0;
  const int64_t block_bytes = sizeof(float) * 8 * 8;

  const tess_counters before = counters_now();
  assert_iota(tess_reshard(rows_of(ctx, 8 * ranks), tess_sharding_split(ctx, 1)));
  const tess_counters after = counters_now();
  assert_int_equal(after.moves - before.moves, 1);
  assert_int_equal(after.shared_bytes - before.shared_bytes, near * block_bytes);
  assert_int_equal(after.mpi_bytes + after.nccl_bytes - before.mpi_bytes - before.nccl_bytes,
                   (ranks - 1 - near) * block_bytes);
}

TEST(a_collective_goes_to_mpi_as_one_unless_of_a_pair_or_a_large_sum) {
  tess_context *context =
      tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .device = "cpu", .transport = "mpi"));
  const tess_shape shape = TESS_SHAPE(ranks + 1, 3);
  tess_sharding *everywhere = tess_sharding_replicated(context);
  tess_sharding *first = tess_sharding_single(context, 0);
  assert_iota(tess_reshard(rows_of(context, ranks + 1), everywhere));
  assert_iota(tess_reshard(tess_iota(context, TESS_F32, shape, first), everywhere));
  assert_ramp(tess_reshard(iota_terms(context, shape), everywhere), ranks, 0);
  assert_ramp(tess_reshard(iota_terms(context, shape), tess_sharding_split(context, 0)), ranks, 0);
  assert_ramp(tess_reshard(iota_terms(context, shape), first), ranks, 0);
  assert_int_equal(context->counters.native_moves, ranks > 2 ? 5 : 0);
  assert_ramp(tess_reshard(iota_terms(context, TESS_SHAPE(100, 100)), everywhere), ranks, 0);
  assert_int_equal(context->counters.native_moves, ranks > 2 ? 5 : 0);
  assert_ok(tess_finalize(context));
}

/* Within a machine, a message of up to five times 3968 bytes goes in that many chunks. */
TEST(a_message_arrives_whole_on_both_sides_of_each_size_where_it_is_cut) {
  tess_context *context =
      tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .device = "cpu", .transport = "mpi"));
  for (int64_t chunks = 1; chunks <= 5; chunks++) {
    for (int64_t more = -1; more <= 1; more++) {
      const tess_shape shape = TESS_SHAPE(chunks * 3968 / (int64_t)sizeof(float) + more);
      tess_array *first = tess_iota(context, TESS_F32, shape, tess_sharding_single(context, 0));
      assert_iota(tess_reshard(first, tess_sharding_single(context, ranks - 1)));
    }
  }
  assert_ok(tess_finalize(context));
}

/* Takes all that the pool has just been given back, and writes over it. */
static void reuse_buffers(tess_shape shape) {
  for (int i = 0; i < 3; i++) {
    assert_made(tess_full(ctx, TESS_F32, shape, -1, tess_sharding_single(ctx, 0)));
  }
}

TEST(a_released_source_is_not_reused_before_a_late_reader_has_it) {
  const tess_shape shape = TESS_SHAPE(200, 200);
  tess_sharding *first = tess_sharding_single(ctx, 0);
  tess_sharding *last = tess_sharding_single(ctx, ranks - 1);
  assert_made(tess_reshard(tess_iota(ctx, TESS_F32, shape, first), last)); /* connects them */

  tess_array *source = tess_iota(ctx, TESS_F32, shape, first);
  if (rank == ranks - 1) MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  tess_array *moved = tess_reshard_begin(source, last);
  tess_release(source);
  reuse_buffers(shape);
  if (on_cpu()) assert_ok(tess_trim(ctx)); /* on a GPU it would wait for the reader */
  if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, ranks - 1, 0, MPI_COMM_WORLD);
  assert_iota(moved);
}

TEST(a_blocking_move_returns_only_when_its_source_and_result_may_change) {
  const tess_shape shape = TESS_SHAPE(200, 200);
  const tess_sharding *targets[] = {tess_sharding_single(ctx, ranks - 1),
                                    tess_sharding_replicated(ctx)};
  for (int i = 0; i < TESS_COUNT(targets); i++) {
    tess_array *terms = iota_terms(ctx, shape);
    if (rank == ranks - 1) usleep(30000);
    tess_array *sum = tess_reshard(terms, targets[i]);
    tess_release(terms);
    reuse_buffers(shape);
    if (rank == ranks - 1) assert_ramp(sum, ranks, 0);
    fill_tile(sum, -1);
  }
}

TEST(a_peer_follows_segments_that_come_and_go) {
  if (!ctx->comm->shared_memory) skip();
  for (int i = 0; i < 6; i++) {
    const tess_scope scope = tess_scope_open(ctx);
    assert_iota(tess_reshard(rows_of(ctx, 20 + i), tess_sharding_split(ctx, 1)));
    tess_scope_close(scope);
    assert_ok(tess_trim(ctx));
    assert_int_equal(counters_now().pool_bytes, 0);
  }
}

TEST(where_one_rank_cannot_share_memory_all_use_mpi_and_say_why) {
  struct rlimit before;
  assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
  if (rank == 1) setrlimit(RLIMIT_FSIZE, &(struct rlimit){INT64_C(1) << 32, before.rlim_max});
  tess_context *context =
      tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .device = "cpu", .transport = "auto"));
  setrlimit(RLIMIT_FSIZE, &before);
  assert_made(context);
  assert_string_equal(context->setup.transport, "mpi");
  assert_non_null(strstr(context->setup.transport_note, "rank 1: `ulimit -f`"));
  assert_iota(tess_reshard(rows_of(context, 9), tess_sharding_split(context, 1)));
  assert_ok(tess_finalize(context));
}

TEST(tiles_may_be_larger_than_dev_shm) {
  if (!getenv("TESSERA_TEST_SMALL_SHM")) skip();
  assert_iota(tess_reshard(rows_of(ctx, 3000), tess_sharding_split(ctx, 1)));
}

SUITE_MAIN
