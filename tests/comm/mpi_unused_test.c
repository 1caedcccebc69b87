/* In the build that has MPI, a context over a link never starts it or calls it. */
#include <mpi.h>
#include <stdio.h>
#include <tessera/tessera.h>

#include "harness/check.h"

TEST(a_save_that_asks_for_mpi_io_is_refused_or_goes_without) {
  const char path[] = "mpi-unused.h5";
  tess_context *ctx = tess_init_link(TESS_OPTIONS(tess_link, .rank_count = 1), NULL);
  tess_state *state = tess_state_create(ctx);
  assert_ok(tess_state_add(state, "x",
                           tess_iota(ctx, TESS_I32, TESS_SHAPE(3), tess_sharding_split(ctx, 0))));
  assert_int_equal(tess_save(state, path, TESS_OPTIONS(tess_save_options, .engine = "mpio")),
                   TESS_ERROR_UNSUPPORTED);
  assert_refused(true, "MPI");
  assert_ok(tess_save(state, path, TESS_OPTIONS(tess_save_options, .stripe_count = 4)));
  int32_t values[3];
  assert_ok(tess_to_host(tess_load(ctx, path, "x", tess_sharding_replicated(ctx)), values,
                         sizeof values));
  assert_memory_equal(values, ((int32_t[]){0, 1, 2}), sizeof values);
  assert_int_equal(remove(path), 0);
  assert_ok(tess_finalize(ctx));

  int started = 1;
  MPI_Initialized(&started);
  assert_false(started);
}

UNIT_MAIN
