/* A context of one rank, which lasts until the program ends. It starts no MPI, whose leaks would
 * hide those of a parser. */
#ifndef TESS_TESTS_FUZZ_ONE_RANK_H
#define TESS_TESTS_FUZZ_ONE_RANK_H

#include <tessera/link.h>
#include <tessera/tessera.h>

#include "fuzz/target.h"

static tess_context *ctx;

static inline void end_context(void) { tess_finalize(ctx); }

static inline tess_scope open_scope(void) {
  if (!ctx) {
    ctx = tess_init_link(TESS_OPTIONS(tess_link, .rank_count = 1),
                         TESS_OPTIONS(tess_init_options, .device = "cpu"));
    FUZZ_REQUIRE(ctx && atexit(end_context) == 0);
  }
  return tess_scope_open(ctx);
}

#endif
