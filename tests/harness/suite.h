/* Tests that run on every rank of a context. Each runs in a scope of its own. A failure on one rank
 * ends the job, so that the others do not wait for it. */
#ifndef TESS_TESTS_SUITE_H
#define TESS_TESTS_SUITE_H

#include <tessera/tessera.h>

#include "harness/check.h"
#include "harness/ranks.h"

extern tess_context *ctx;
extern int rank, ranks;

int run_suite(int argc, char **argv);
#define SUITE_MAIN \
  int main(int argc, char **argv) { return run_suite(argc, argv); }

tess_counters counters_now(void);

/* Collective. The sum and the greatest of one number from each rank. */
int64_t total_over_ranks(int64_t mine);
int64_t most_over_ranks(int64_t mine);

/* Collective. The value of an array of one element. */
double item_of(tess_array *array);

#endif
