/* How a test's ranks reach each other. A program is linked with one of two files that define these:
 * mpi_ranks.c, or socket_ranks.c, which has no MPI and also stands in for tess_init. */
#ifndef TESS_TESTS_RANKS_H
#define TESS_TESTS_RANKS_H

#include <tessera/context.h>

extern const bool has_mpi;

/* Collective over the job. A context on ranks 0 to count - 1, and NULL on the others. */
tess_context *open_first_ranks(int count);

/* A context of this rank alone. */
tess_context *open_alone(void);

#endif
