/* TESSERA_CHECK: a collective call begins by comparing itself with the other ranks' calls. */
#ifndef TESS_RUNTIME_CHECK_H
#define TESS_RUNTIME_CHECK_H

#include "runtime/context.h"

/* Whether the call whose frame is open should be compared. Calls that the library makes itself are
 * not. */
static inline bool tess_checks_call(const tess_context *ctx) {
  return ctx->comm->checks && ctx->frame_depth == 1;
}

/* Collective. Fails on every rank unless all are in the same call, with the same `arguments`. */
tess_status tess_compare_call(tess_context *ctx, const char *arguments);

/* Collective. Ends the job unless all ranks begin the move of that name, and each piece that one
 * sends is one that another expects. That catches arguments which a call does not compare. */
void tess_check_move(tess_context *ctx, const tess_plan *plan, const char *name);

#endif
