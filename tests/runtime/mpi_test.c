/* Tessera beside the program's own use of MPI. */
#include <tessera/mpi.h>
#include <unistd.h>

#include "array/tiles.h"

TEST(a_context_spans_a_callers_communicator_and_keeps_out_of_its_messages) {
  MPI_Comm half;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  int own, count, token = -1;
  MPI_Comm_rank(half, &own);
  MPI_Comm_size(half, &count);
  MPI_Request open_receive;
  MPI_Irecv(&token, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &open_receive);

  tess_context *context = tess_init_mpi(half, NULL);
  assert_int_equal(tess_rank(context), own);
  assert_int_equal(tess_rank_count(context), count);
  const tess_shape shape = TESS_SHAPE(5 + rank % 2, 3);
  assert_ramp(tess_reshard(iota_terms(context, shape), tess_sharding_split(context, 1)), count, 0);

  MPI_Send(&own, 1, MPI_INT, own, 0, half);
  MPI_Wait(&open_receive, MPI_STATUS_IGNORE);
  assert_int_equal(token, own);
  MPI_Comm_free(&half);
  assert_ramp(iota_terms(context, shape), count, 0);
  assert_ok(tess_finalize(context));
  assert_refused(!tess_init_mpi(MPI_COMM_NULL, NULL), "the communicator is null");
}

/* The rule of tess_reshard_begin. The last rank begins late, so the others have got no further. */
TEST(a_begun_move_finishes_if_all_ranks_call_mpi_on_one_side_of_the_wait) {
  for (int calls_first = 0; calls_first < 2; calls_first++) {
    tess_array *x = tess_iota(ctx, TESS_F32, TESS_SHAPE(100, 101), tess_sharding_split(ctx, 0));
    if (rank == ranks - 1) usleep(20000);
    tess_array *columns = tess_reshard_begin(x, tess_sharding_split(ctx, 1));
    if (calls_first) MPI_Barrier(MPI_COMM_WORLD);
    assert_ok(tess_wait(columns));
    if (!calls_first) MPI_Barrier(MPI_COMM_WORLD);
    assert_iota(columns);
  }
}

TEST(tracking_a_begun_move_does_not_wait_for_the_other_ranks) {
  if (getenv("TESSERA_CHECK")) skip(); /* under which every collective call waits for all ranks */
  tess_array *x = tess_iota(ctx, TESS_F32, TESS_SHAPE(100, 101), tess_sharding_split(ctx, 0));
  if (rank != 0) MPI_Barrier(MPI_COMM_WORLD);
  tess_array *columns = tess_reshard_begin(x, tess_sharding_split(ctx, 1));
  assert_ok(tess_track(columns));
  if (rank == 0) MPI_Barrier(MPI_COMM_WORLD);
  assert_iota(columns);
}
