/* Every kind of wait gives its core up while a peer is late. */
#include <sys/resource.h>
#include <tessera/mpi.h>
#include <time.h>
#include <unistd.h>

#include "harness/suite.h"

static double thread_seconds(void) {
  struct timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
}

static long sleeps_so_far(void) {
  struct rusage usage;
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

/* The share of the core is pinned in pace_test.c. Here it is enough that the wait goes that way: a
 * rank that spins or yields never sleeps, however busy the machine is. */
static void assert_sleeps_in(void (*call)(void *argument), void *argument) {
  enum { LATE_MICROSECONDS = 400000, LEAST_SLEEPS = 10 };
  assert_ok(tess_barrier(ctx));
  if (rank == 0) usleep(LATE_MICROSECONDS);
  const long before = sleeps_so_far();
  const double start = thread_seconds();
  call(argument);
  if (rank == 0) return;
  assert_true(sleeps_so_far() - before >= LEAST_SLEEPS);
  assert_true(thread_seconds() - start < 0.5e-6 * LATE_MICROSECONDS);
}

static void agree(void *unused) {
  (void)unused;
  assert_ok(tess_agree(ctx, TESS_OK));
}

static void to_columns(void *rows) { assert_made(tess_reshard(rows, tess_sharding_split(ctx, 1))); }

static void open_context(void *opened) {
  *(tess_context **)opened = tess_init_mpi(MPI_COMM_WORLD, NULL);
}

static void close_context(void *opened) { assert_ok(tess_finalize(opened)); }

TEST(an_agreement_sleeps) { assert_sleeps_in(agree, NULL); }

TEST(small_and_large_moves_sleep) {
  for (int64_t side = 8; side <= 1024; side *= 128) {
    const tess_shape shape = TESS_SHAPE(side, side);
    assert_sleeps_in(to_columns, tess_iota(ctx, TESS_F32, shape, tess_sharding_split(ctx, 0)));
  }
}

TEST(opening_and_closing_a_context_sleep) {
  tess_context *other = NULL;
  assert_sleeps_in(open_context, &other);
  assert_sleeps_in(close_context, other);
}

SUITE_MAIN
