/* What a fault does to a context: it ends the job, or stops the context and becomes a status. */
#include <stdio.h>

#include "runtime/context.h"

/* An open context, whose job a fault outside any frame ends; or NULL. */
static tess_context *_Atomic stray_fault_context;
static const char STRAY[] = "a local call";

static void record(tess_context *ctx, tess_status status, const char *operation,
                   const char *cause) {
  char message[TESS_CAUSE_BYTES];
  snprintf(message, sizeof message, "rank %d, in %s: %s", ctx->rank, operation, cause);
  tess_fault_record(ctx->fault, status, message);
}

void tess_context_note_fault(void *ctx, tess_status status, const char *message) {
  tess_comm *comm = ((tess_context *)ctx)->comm;
  record(ctx, status, comm ? comm->operation : "tess_init", message);
  if (comm) tess_comm_leave(comm);
}

tess_status tess_context_status(const tess_context *ctx) {
  if (!ctx) return tess_passed_null();
  if (!tess_has_faulted(ctx->fault)) return TESS_OK;
  return tess_fail(ctx->fault->status, "the context can only be finalised, after a fault on %s",
                   ctx->fault->cause);
}

bool tess_context_catch(tess_context *ctx, tess_catch_point *point, const char *operation) {
  if (tess_catcher()) return true;
  point->status = tess_context_status(ctx);
  if (point->status != TESS_OK) {
    if (ctx->comm) tess_comm_leave(ctx->comm); /* another thread may have met the fault */
    return false;
  }
  if (ctx->comm && ctx->frame_depth == 0) ctx->comm->operation = operation;
  tess_catch_arm(point, tess_context_note_fault, ctx);
  return true;
}

/* A watchdog meets the fault while the caller is held up inside CUDA. Aborting the network lets the
 * caller go, and it then finds the fault in the context. */
__attribute__((noreturn)) static void end_watchdog(tess_context *ctx, tess_status status,
                                                   const char *operation, const char *cause) {
  record(ctx, status, operation, cause);
  tess_comm_abort_network(ctx->comm);
  pthread_exit(NULL);
}

static void end_job(void *owner, tess_status status, const char *operation, const char *cause) {
  tess_context *ctx = owner;
  if (ctx->fault && operation != STRAY && !pthread_equal(ctx->caller, pthread_self())) {
    end_watchdog(ctx, status, operation, cause);
  }
  char message[TESS_MESSAGE_BYTES];
  snprintf(message, sizeof message, "rank %d, in %s: %s", ctx->rank, operation, cause);
  if (ctx->settings.on_fault) {
    ctx->settings.on_fault(status, message, ctx->settings.fault_argument);
  } else {
    fprintf(stderr, "tessera: %s\n", message);
  }
  const bool lost_peer = status == TESS_ERROR_COMMUNICATION || status == TESS_ERROR_TIMEOUT;
  const int64_t chosen = lost_peer ? ctx->settings.lost_peer_status : 0;
  const int exit_status = chosen ? (int)chosen : 1;
  if (ctx->comm) tess_comm_abort(ctx->comm, exit_status);
  fflush(NULL);
  _Exit(exit_status);
}

static void end_job_for_stray(tess_status status, const char *cause) {
  tess_context *ctx = stray_fault_context;
  if (ctx) end_job(ctx, status, STRAY, cause);
}

tess_fault_route tess_context_route_faults(tess_context *ctx, const char *operation) {
  if (ctx->comm && stray_fault_context != ctx) {
    stray_fault_context = ctx;
    tess_route_stray_faults(end_job_for_stray);
  }
  if (ctx->comm) ctx->comm->operation = operation;
  if (ctx->fault) ctx->caller = pthread_self();
  return tess_route_faults((tess_fault_route){end_job, ctx, operation});
}

void tess_context_forget_faults(const tess_context *ctx) {
  if (stray_fault_context == ctx) stray_fault_context = NULL;
}
