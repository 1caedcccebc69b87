/* A context over a caller's callbacks: what it refuses, what it costs, and that it has no MPI. */
#include <stdio.h>
#include <string.h>

#include "array/tiles.h"
#include "harness/socket_link.h"

TEST(no_mpi_is_loaded_even_after_a_move_and_a_save) {
  if (!getenv("TESSERA_TEST_SERIAL_HDF5")) skip(); /* a parallel HDF5 brings its MPI along */
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add(
      state, "sums", tess_reshard(iota_terms(ctx, TESS_SHAPE(9)), tess_sharding_split(ctx, 0))));
  assert_ok(tess_save(state, "no-mpi.h5", NULL));
  if (rank == 0) assert_int_equal(remove("no-mpi.h5"), 0);

  FILE *maps = fopen("/proc/self/maps", "r");
  assert_non_null(maps);
  bool has_hdf5 = false;
  for (char line[4096]; fgets(line, sizeof line, maps);) {
    has_hdf5 = has_hdf5 || strstr(line, "/libhdf5");
    CHECK(!strstr(line, "/libmpi") && !strstr(line, "/libopen-pal"), "%s", line);
  }
  assert_int_equal(fclose(maps), 0);
  assert_true(has_hdf5);
}

TEST(the_setup_names_the_link) {
  assert_string_equal(ctx->setup.transport, "shared+link");
  assert_string_equal(ctx->setup.mpi_version, "none");
  tess_context *plain = tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .transport = "link"));
  assert_string_equal(plain->setup.transport, "link");
  assert_ok(tess_finalize(plain));
}

TEST(a_link_that_cannot_work_is_refused) {
  assert_refused(!tess_init_link(NULL, NULL), "the link is NULL");
  assert_refused(!tess_init_link(&(tess_link){0}, NULL), "set it to sizeof(tess_link)");
  assert_refused(!tess_init_link(TESS_OPTIONS(tess_link, .rank = 0), NULL), "rank 0 of 0");
  assert_refused(!tess_init_link(TESS_OPTIONS(tess_link, .rank = -1, .rank_count = 2), NULL),
                 "rank -1 of 2");
  assert_refused(!tess_init_link(TESS_OPTIONS(tess_link, .rank_count = INT64_C(1) << 32), NULL),
                 "rank 0 of 4294967296");
  tess_link link = socket_link(0);
  link.background_argument = link.argument;
  assert_refused(!tess_init_link(&link, NULL), "must differ");
  link.exchange = NULL;
  assert_refused(!tess_init_link(&link, NULL), "needs `exchange`");
}

TEST(ranks_that_are_numbered_unlike_the_all_gather_all_hear_of_it) {
  tess_link link = socket_link(0);
  if (rank == 2) link.rank = 1;
  assert_refused(!tess_init_link(&link, NULL), "has rank 1 in place 2");
}

TEST(one_rank_without_a_second_connection_leaves_all_without) {
  tess_link link = socket_link(0);
  if (rank == 1) link.background_argument = NULL;
  tess_context *context = tess_init_link(&link, NULL);
  tess_comm *background = NULL;
  assert_int_equal(tess_comm_background(context->comm, &background), TESS_ERROR_UNSUPPORTED);
  assert_refused(true, "rank 1: a background thread cannot reach the other ranks");
  assert_ok(tess_finalize(context));
}

TEST(one_rank_needs_no_callbacks) {
  tess_context *alone = tess_init_link(TESS_OPTIONS(tess_link, .rank_count = 1), NULL);
  assert_iota(tess_reshard(iota_terms(alone, TESS_SHAPE(5)), tess_sharding_split(alone, 0)));
  assert_ok(tess_finalize(alone));
}

/* On 9 ranks a tree has 4 levels, where a rank that dealt with all the others would count 8. */
TEST(no_rank_handles_the_data_once_for_every_other) {
  enum { COUNT = 1 << 14, BYTES = COUNT * sizeof(int64_t), LEVELS = 4, LENGTHS = 9 * 8 };
  assert_int_equal(ranks, 9);
  socket_mesh *mesh = socket_link(0).argument;
  TESS_AUTO_FREE int64_t *values = TESS_NEW(int64_t, COUNT);

  mesh->sent_bytes = mesh->received_bytes = 0;
  tess_comm_broadcast(ctx->comm, values, BYTES, 3);
  assert_int_equal(mesh->received_bytes, rank == 3 ? 0 : BYTES);
  assert_in_range(mesh->sent_bytes, 0, LEVELS * BYTES);

  mesh->sent_bytes = mesh->received_bytes = 0;
  tess_comm_all_reduce(ctx->comm, values, COUNT, TESS_SUM);
  assert_in_range(mesh->received_bytes, BYTES, LEVELS * BYTES);
  assert_in_range(mesh->sent_bytes, BYTES, LEVELS * BYTES);

  mesh->received_bytes = 0;
  tess_gathered all = tess_comm_gather_varying(ctx->comm, values, BYTES, 0);
  assert_in_range(mesh->received_bytes - (rank == 0 ? 8 * BYTES : 0), 0, LENGTHS);
  tess_gathered_clear(&all);
}

SUITE_MAIN
