/* What every link gives: nodes, the collectives on host memory, and a second link for a thread. It
 * runs over MPI and over sockets. */
#include <pthread.h>
#include <string.h>

#include "array/tiles.h"

static char byte_of(int owner, int64_t at) {
  return (char)(31 * (int64_t)owner + 7 * at + at / 251);
}

static char *bytes_of(int owner, int64_t count) {
  char *bytes = TESS_NEW(char, count);
  for (int64_t at = 0; at < count; at++) bytes[at] = byte_of(owner, at);
  return bytes;
}

static void assert_bytes_of(int owner, const char *bytes, int64_t count) {
  for (int64_t at = 0; at < count; at++) CHECK(bytes[at] == byte_of(owner, at), "at %ld", at);
}

TEST(a_broadcast_of_any_size_comes_from_any_root) {
  const int64_t sizes[] = {0, 1, 300001};
  for (int i = 0; i < ranks * COUNT(sizes); i++) {
    const int root = i / COUNT(sizes);
    const int64_t count = sizes[i % COUNT(sizes)];
    TESS_AUTO_FREE char *bytes = bytes_of(rank, count);
    tess_comm_broadcast(ctx->comm, bytes, count, root);
    assert_bytes_of(root, bytes, count);
  }
}

/* Value i of rank r is i + r, negated where i is odd. */
static void check_reduction(int64_t count, tess_reduction reduction) {
  TESS_AUTO_FREE int64_t *values = TESS_NEW(int64_t, count);
  for (int64_t i = 0; i < count; i++) values[i] = i % 2 ? -(i + rank) : i + rank;
  tess_comm_all_reduce(ctx->comm, values, count, reduction);
  for (int64_t i = 0; i < count; i++) {
    const bool from_last_rank = (reduction == TESS_MAX) == (i % 2 == 0);
    const int64_t size = reduction == TESS_SUM ? i * ranks + ranks * (ranks - 1) / 2
                                               : i + (from_last_rank ? ranks - 1 : 0);
    CHECK(values[i] == (i % 2 ? -size : size), "value %ld of %ld is %ld", i, count, values[i]);
  }
}

TEST(a_reduction_of_any_size_is_exact) {
  const int64_t counts[] = {0, 3, 5000, 140000};
  for (int i = 0; i < COUNT(counts); i++) {
    check_reduction(counts[i], TESS_SUM);
    check_reduction(counts[i], TESS_MAX);
    check_reduction(counts[i], TESS_MIN);
  }
  int64_t wraps = INT64_MAX;
  tess_comm_all_reduce(ctx->comm, &wraps, 1, TESS_SUM);
  assert_true((uint64_t)wraps == (uint64_t)INT64_MAX * (uint64_t)ranks);
}

static int64_t length_of(int owner) { return owner % 3 == 1 ? 0 : 100003 * (int64_t)owner + 5; }

static void check_gathered(tess_gathered all, bool has_data) {
  assert_int_equal(all.data != NULL, has_data);
  assert_int_equal(all.offsets[0], 0);
  for (int owner = 0; owner < ranks; owner++) {
    assert_int_equal(all.offsets[owner + 1] - all.offsets[owner], length_of(owner));
    if (all.data) assert_bytes_of(owner, all.data + all.offsets[owner], length_of(owner));
  }
  tess_gathered_clear(&all);
}

static void gather_in_every_way(tess_comm *comm) {
  const int64_t length = length_of(rank);
  TESS_AUTO_FREE char *mine = length > 0 ? bytes_of(rank, length) : NULL;
  for (int root = 0; root < ranks; root++) {
    check_gathered(tess_comm_gather_varying(comm, mine, length, root), rank == root);
  }
  check_gathered(tess_comm_all_gather_varying(comm, mine, length), true);
}

TEST(ranks_gather_parts_of_any_lengths) {
  gather_in_every_way(ctx->comm);
  tess_gathered nothing = tess_comm_all_gather_varying(ctx->comm, NULL, 0);
  assert_int_equal(nothing.offsets[ranks], 0);
  tess_gathered_clear(&nothing);
}

static tess_array *iota_rows(tess_context *context) {
  return tess_iota(context, TESS_F32, TESS_SHAPE(300, 301), tess_sharding_split(context, 0));
}

static void *gather_often(void *comm) {
  for (int i = 0; i < 5; i++) gather_in_every_way(comm);
  return NULL;
}

TEST(another_thread_uses_the_background_link_during_moves) {
  tess_comm *background = NULL, *again = NULL;
  assert_ok(tess_comm_background(ctx->comm, &background));
  assert_ok(tess_comm_background(ctx->comm, &again));
  assert_ptr_equal(background, again);
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, gather_often, background), 0);
  for (int i = 0; i < 5; i++) {
    assert_iota(tess_reshard(iota_rows(ctx), tess_sharding_split(ctx, 1)));
    gather_in_every_way(ctx->comm);
  }
  assert_int_equal(pthread_join(thread, NULL), 0);
}

/* The long names differ only in their last letter. */
TEST(ranks_that_name_one_node_share_memory_and_no_others_do) {
  const char *given = getenv("TESSERA_NODE");
  TESS_AUTO_FREE char *before = tess_format("%s", given ? given : "");
  TESS_AUTO_FREE char *name = tess_format("%0999d", (rank + 1) % 2);
  setenv("TESSERA_NODE", name, 1);
  tess_context *named = tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .transport = "auto"));
  setenv("TESSERA_NODE", before, 1);
  assert_made(named);
  for (int other = 0; other < ranks; other++) {
    assert_int_equal(named->topology->nodes[other], other % 2);
  }
  assert_int_equal(named->comm->machine_count, ranks); /* they still share its cores and memory */

  tess_array *first = tess_iota(named, TESS_U8, TESS_SHAPE(10), tess_sharding_single(named, 0));
  for (int other = 1; other < ranks; other++) {
    assert_made(tess_reshard(first, tess_sharding_single(named, other)));
  }
  assert_int_equal(named->counters.shared_bytes, rank > 0 && rank % 2 == 0 ? 10 : 0);
  assert_int_equal(named->counters.mpi_bytes, rank % 2 == 1 ? 10 : 0);
  assert_ok(tess_finalize(named));
}

/* Each rank in turn is late, so that the others are held up in shared memory with moves queued. */
TEST(an_agreement_may_come_between_moves_that_have_been_begun) {
  for (int late = 0; late < ranks; late++) {
    tess_array *rows = iota_rows(ctx), *terms = iota_terms(ctx, TESS_SHAPE(300, 301));
    if (rank == late) nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    tess_array *columns = tess_reshard_begin(rows, tess_sharding_split(ctx, 1));
    tess_array *sums = tess_reshard_begin(terms, tess_sharding_replicated(ctx));
    assert_ok(tess_agree(ctx, TESS_OK));
    assert_ramp(sums, ranks, 0);
    assert_iota(columns);
  }
}

int main(int argc, char **argv) {
  setenv("TESSERA_BACKGROUND_LINK", "1", 1);
  return run_suite(argc, argv);
}
