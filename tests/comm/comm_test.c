/* Agreement and waiting. The program is linked with its own sched_yield, which counts. */
#include <sched.h>
#include <string.h>

#include "array/tiles.h"
#include "comm/link/mpi_link.h"
#include "comm/nodes.h"
#include "comm/roll_call.h"

static int64_t yields;

int __real_sched_yield(void);
int __wrap_sched_yield(void);
int __wrap_sched_yield(void) {
  yields++;
  return __real_sched_yield();
}

TEST(all_ranks_get_the_first_failure) {
  assert_ok(tess_agree(ctx, TESS_OK));
  const tess_status mine = rank == 0 ? TESS_OK : tess_fail(TESS_ERROR_IO, "disk %d is full", rank);
  assert_int_equal(tess_agree(ctx, mine), TESS_ERROR_IO);
  assert_string_equal(tess_last_error(), "rank 1: disk 1 is full");
}

TEST(a_failure_of_all_ranks_names_none) {
  assert_int_equal(tess_agree(ctx, tess_fail(TESS_ERROR_NOT_FOUND, "no file")),
                   TESS_ERROR_NOT_FOUND);
  assert_string_equal(tess_last_error(), "no file");
}

TEST(time_that_a_job_spends_suspended_does_not_count_as_waiting) {
  const double timeout = ctx->comm->timeout, long_ago = 1e-9;
  tess_watch watch = {"nothing", .looked = long_ago};
  ctx->comm->timeout = 2;
  tess_watch_keep(ctx->comm, &watch);
  ctx->comm->timeout = timeout;
  assert_close(watch.waited, 1, 0);
}

static bool counts_down(void *left) { return (*(int *)left)-- == 0; }

static int64_t yields_in(tess_comm *comm, int polls) {
  const int64_t before = yields;
  tess_comm_wait(comm, counts_down, &polls, "a count");
  return yields - before;
}

TEST(a_wait_yields_at_once_where_ranks_outnumber_cores) {
  cpu_set_t allowed, one;
  assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  int cpu = sched_getcpu();
  tess_comm_broadcast(ctx->comm, &cpu, sizeof cpu, 0);
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
  tess_comm *crowded = tess_comm_open(tess_mpi_link_open(MPI_COMM_WORLD));
  tess_comm *alone = tess_comm_open(tess_mpi_link_open(MPI_COMM_SELF));
  assert_ok(tess_comm_find_nodes(crowded));
  assert_ok(tess_comm_find_nodes(alone));
  assert_int_equal(sched_setaffinity(0, sizeof allowed, &allowed), 0);

  crowded->pace.next_yield = 0;
  assert_int_equal(crowded->cores, 1);
  assert_int_equal(yields_in(crowded, 2), 1);
  assert_int_equal(yields_in(alone, 10), 0);
  tess_comm_close(alone);
  tess_comm_close(crowded);
}

TEST(the_thread_level_lets_any_one_thread_call) {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  assert_true(level >= MPI_THREAD_SERIALIZED);
}

TEST(without_the_option_mpi_gives_no_background_link) {
  int level = MPI_THREAD_SINGLE;
  MPI_Query_thread(&level);
  if (level == MPI_THREAD_MULTIPLE) skip(); /* an MPI may give more than it is asked for */
  tess_comm *background = NULL;
  assert_refused(tess_comm_background(ctx->comm, &background), "TESSERA_BACKGROUND_LINK=1");
}

SUITE_MAIN
