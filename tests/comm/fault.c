/* fault NAME: meets one fault in the middle of a step, while the first rank waits in a reshard. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <tessera/tessera.h>
#include <unistd.h>

#include "comm/link/mpi_link.h"
#include "runtime/context.h"

static void report(tess_status status, const char *message, void *argument) {
  fprintf(stderr, "%s got status %d: %s\n", (const char *)argument, (int)status, message);
}

static bool is(const char *fault, const char *name) { return strcmp(fault, name) == 0; }

static bool abort_hangs;

/* As it does when the launcher waits for a node that is dead. */
int MPI_Abort(MPI_Comm comm, int status) {
  while (abort_hangs) pause();
  return PMPI_Abort(comm, status);
}

/* Until it is killed from outside. */
static void reshard_for_ever(tess_context *ctx, tess_array *rows) {
  const tess_sharding *columns = tess_sharding_split(ctx, 1);
  for (bool first = true; tess_reshard_into(rows, tess_reshard(rows, columns)) == TESS_OK;) {
    if (first) dprintf(STDOUT_FILENO, "%d\n", getpid());
    first = false;
    usleep(10000);
  }
}

/* It fails on a short micro-batch, before a gather that the other ranks then begin. */
static tess_array *of_five_rows(tess_batch batch, void *split) {
  tess_array *mean = tess_mean(tess_reshape(batch.inputs, TESS_SHAPE(5, 8)), TESS_ALL_AXES);
  return tess_mean(tess_mul(mean, split), TESS_ALL_AXES);
}

int main(int argc, char **argv) {
  if (argc != 2) return 0;
  const char *fault = argv[1];
  tess_context *ctx =
      tess_init(&argc, &argv,
                TESS_OPTIONS(tess_init_options, .on_fault = is(fault, "memory") ? report : NULL,
                             .fault_argument = "the handler"));
  const int rank = tess_rank(ctx), ranks = tess_rank_count(ctx);
  const bool upper_half = rank >= ranks / 2;
  tess_array *rows = tess_iota(ctx, TESS_F32, TESS_SHAPE(8, 8), tess_sharding_split(ctx, 0));
  /* The first move may connect the ranks, and they then start the second together. */
  if (!tess_reshard(rows, tess_sharding_split(ctx, 1)) || tess_barrier(ctx) != TESS_OK) return 0;
  /* Set only now, since a busy machine may take longer than this to start the ranks. */
  if (is(fault, "frozen") || (is(fault, "deadlock") && rank == 0)) ctx->comm->timeout = 1;

  abort_hangs = is(fault, "stuck-abort");
  if (abort_hangs) {
    tess_context_route_faults(ctx, "a move");
    tess_mpi_check(MPI_ERR_OTHER, "MPI_Test");
  }
  if (is(fault, "memory")) {
    tess_zeros(ctx, TESS_U8, TESS_SHAPE(INT64_C(1) << 50), tess_sharding_single(ctx, ranks - 1));
  }
  if (is(fault, "frozen") && upper_half) {
    raise(SIGSTOP);
    pause(); /* a launcher wakes a rank to end it */
  }
  if (is(fault, "death") && upper_half) raise(SIGKILL);
  if (is(fault, "deadlock") && upper_half) tess_barrier(ctx);
  if (is(fault, "different-moves")) tess_shift(rows, "ranks", !upper_half);
  if (is(fault, "different-pieces")) {
    tess_halo(rows, TESS_OPTIONS(tess_halo_options, .before = {1 + rank}));
  }
  if (is(fault, "short-rows")) tess_evaluate(of_five_rows, (tess_batch){rows, rows}, 5, rows);
  if (is(fault, "none")) reshard_for_ever(ctx, rows);
  tess_reshard(rows, tess_sharding_split(ctx, 1));
  tess_finalize(ctx);
  return 0;
}
