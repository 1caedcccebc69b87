/* Scopes, which own handles, and the frames that public calls run in. */
#include "runtime/scope.h"

#include <stdalign.h>

#include "core/options.h"
#include "move/executor.h"
#include "runtime/group.h"
#include "runtime/profile.h"

static void unlink_handle(tess_handle *handle) {
  handle->previous->next = handle->next;
  handle->next->previous = handle->previous;
  handle->previous = handle->next = NULL;
}

static void link_handle(tess_scope_level *level, tess_handle *handle) {
  if (handle->next) unlink_handle(handle);
  handle->previous = level->handles.previous;
  handle->next = &level->handles;
  handle->previous->next = handle->next->previous = handle;
}

void *tess_scope_adopt(tess_context *ctx, void *object) {
  if (!object) return NULL;
  ((tess_handle *)object)->context = ctx;
  link_handle(ctx->scope, object);
  return object;
}

static tess_status drop(void *handle) {
  tess_drop(handle);
  return TESS_OK;
}

/* It has no status to return, so a fault in it is left in the context for the next call. */
void tess_release(void *handle) {
  if (!handle || !((tess_handle *)handle)->next) return;
  unlink_handle(handle);
  tess_context *ctx = ((tess_handle *)handle)->context;
  if (tess_returns_faults(ctx)) {
    tess_run_catching(drop, handle, tess_context_note_fault, ctx);
  } else {
    tess_drop(handle);
  }
}

tess_status tess_keep(void *handle) {
  tess_handle *kept = handle;
  if (!kept) return tess_passed_null();
  if (!kept->context) return TESS_OK; /* a file that was opened without one */
  if (!kept->next) tess_retain(kept);
  link_handle(&kept->context->root, kept);
  return TESS_OK;
}

static void empty_ring(tess_handle *head) {
  while (head->previous != head) tess_release(head->previous);
}

/* Two skips of one length are joined into one, so any outer level is a logarithm of steps away. */
static tess_scope_level *skip_within(tess_scope_level *outer) {
  const tess_scope_level *next = outer->skip;
  const bool joins = outer->depth - next->depth == next->depth - next->skip->depth;
  return joins ? next->skip : outer;
}

/* A level has the modes and the group of the one around it. */
static void begin_level(tess_scope_level *level, tess_scope_level *outer, uint64_t id) {
  *level = *outer;
  level->id = id;
  level->outer = outer;
  level->skip = skip_within(outer);
  level->depth = outer->depth + 1;
  level->handles.previous = level->handles.next = &level->handles;
}

void tess_scopes_begin(tess_context *ctx) {
  tess_scope_level *root = &ctx->root;
  *root = (tess_scope_level){.handles = {&root->handles, &root->handles}, .skip = root};
  ctx->scope = &ctx->root;
}

static void close_innermost(tess_context *ctx) {
  tess_scope_level *level = ctx->scope;
  empty_ring(&level->handles);
  ctx->scope = level->outer;
  if (level->group != ctx->scope->group) tess_scope_run_on(ctx, ctx->scope->group);
  level->outer = ctx->spare_scopes;
  ctx->spare_scopes = level;
}

void tess_scopes_end(tess_context *ctx) {
  while (ctx->scope != &ctx->root) close_innermost(ctx);
  empty_ring(&ctx->root.handles);
  while (ctx->spare_scopes) {
    tess_scope_level *level = ctx->spare_scopes;
    ctx->spare_scopes = level->outer;
    free(level);
  }
}

static inline tess_scope open_level(tess_context *ctx) {
  tess_scope_level *level = ctx->spare_scopes ? ctx->spare_scopes : TESS_NEW(tess_scope_level, 1);
  ctx->spare_scopes = level->outer;
  begin_level(level, ctx->scope, ++ctx->serial);
  ctx->scope = level;
  return (tess_scope){ctx, level->id};
}

tess_scope tess_scope_open(tess_context *ctx) {
  if (!ctx) return (tess_scope){0};
  TESS_CATCH(ctx, (tess_scope){0});
  return open_level(ctx);
}

static tess_group *group_asked_for(tess_context *ctx, const tess_scope_options *modes) {
  if (modes->ranks) {
    const tess_devices ranks = {modes->ranks, modes->rank_count, ctx->rank_count};
    return tess_group_within(ctx, ranks, modes->lockstep != 0);
  }
  if (!modes->rank_count && !modes->lockstep) return tess_group_of(ctx);
  return TESS_REFUSE(TESS_ERROR_ARGUMENT, "a scope's `rank_count` and `lockstep` need its `ranks`");
}

tess_scope tess_scope_open_with(tess_context *ctx, const tess_scope_options *options) {
  tess_scope_options modes;
  if (!ctx || TESS_READ_OPTIONS(tess_scope_options, &modes, options) != TESS_OK) {
    return (tess_scope){0};
  }
  TESS_CATCH(ctx, (tess_scope){0});
  tess_group *group = group_asked_for(ctx, &modes);
  if (!group) return (tess_scope){0};
  const tess_scope scope = tess_scope_open(ctx);
  if (group != tess_group_of(ctx)) tess_scope_run_on(ctx, group);
  ctx->scope->no_tape |= modes.no_tape != 0;
  ctx->scope->forbids_reshards |= modes.forbid_reshards != 0;
  return scope;
}

/* NULL once it is closed. */
static tess_scope_level *find_level(tess_scope scope) {
  if (!scope.context) return NULL;
  tess_scope_level *level = scope.context->scope;
  while (level->id > scope.id) level = level->skip->id > scope.id ? level->skip : level->outer;
  return level->id == scope.id && level->outer ? level : NULL;
}

void tess_scope_close(tess_scope scope) {
  if (!find_level(scope)) return;
  while (scope.context->scope->id >= scope.id) close_innermost(scope.context);
}

typedef struct taken_handles {
  tess_handle handle;
  tess_handle head; /* of a ring */
} taken_handles;

static void destroy_taken(void *self) {
  empty_ring(&((taken_handles *)self)->head);
  free(self);
}

tess_handle *tess_scope_take_handles(tess_scope scope) {
  while (scope.context->scope->id > scope.id) close_innermost(scope.context);
  tess_handle *old = &scope.context->scope->handles;
  taken_handles *taken = TESS_NEW(taken_handles, 1);
  taken->handle = tess_handle_make(destroy_taken);
  /* The new head joins the ring, and the old one leaves it. */
  taken->head = (tess_handle){.previous = old, .next = old->next};
  old->next->previous = &taken->head;
  old->next = &taken->head;
  unlink_handle(old);
  old->previous = old->next = old;
  return &taken->handle;
}

typedef struct scoped_bytes {
  tess_handle handle;
  alignas(max_align_t) char bytes[];
} scoped_bytes;

void *tess_scope_allocate(tess_context *ctx, size_t size) {
  scoped_bytes *made = tess_allocate(1, sizeof *made + size);
  made->handle = tess_handle_make(free);
  tess_scope_adopt(ctx, made);
  return made->bytes;
}

/* A handle that an outer scope owns already stays with it. */
static void promote(tess_scope scope, tess_handle *handle) {
  tess_scope_level *level = find_level(scope);
  if (!handle) tess_failure_pass_on();
  if (!level || !handle) return;
  for (tess_scope_level *inner = scope.context->scope; inner != level->outer;
       inner = inner->outer) {
    for (tess_handle *at = inner->handles.previous; at != &inner->handles; at = at->previous) {
      if (at != handle) continue;
      link_handle(level->outer, handle);
      return;
    }
  }
}

tess_array *tess_scope_yield(tess_scope scope, tess_array *result) {
  promote(scope, (tess_handle *)result);
  tess_scope_close(scope);
  return result;
}

tess_frame tess_frame_open(tess_context *ctx, const char *operation) {
  const tess_scope scope = open_level(ctx);
  if (ctx->frame_depth++ > 0) return (tess_frame){scope, operation};
  return (tess_frame){scope, operation, tess_context_route_faults(ctx, operation),
                      tess_failures_enter_call()};
}

void tess_frame_begin(const tess_frame *frame) {
  tess_context *ctx = frame->scope.context;
  if (ctx->frame_depth > 1) return;
  tess_span_begin(ctx->profile, frame->operation, 1, 0);
  if (ctx->executor) tess_executor_advance(ctx->executor);
}

void tess_context_end_span(tess_context *ctx) {
  if (!ctx->profile || tess_has_faulted(ctx->fault)) return;
  tess_device_finish(ctx->device);
  tess_span_end(ctx->profile);
}

void tess_frame_close(tess_frame *frame) {
  tess_scope_close(frame->scope);
  tess_context *ctx = frame->scope.context;
  if (--ctx->frame_depth > 0) return;
  const tess_catch_point *point = ctx->fault ? tess_catcher() : NULL;
  if (ctx->device) tess_device_release_workspace(ctx->device);
  tess_context_end_span(ctx);
  tess_failures_leave_call(frame->outer_call);
  tess_route_faults(frame->outer_route);
  /* No result may be trusted after a fault that another thread, or a call within this one, met. */
  if (point && !point->unwinding && ctx->comm) tess_comm_raise_recorded_fault(ctx->comm);
}

void *tess_frame_yield(tess_frame *frame, void *result) {
  promote(frame->scope, result);
  return result;
}

tess_handover tess_handover_begin(tess_context *ctx) {
  const tess_handover handover = {ctx, ctx->frame_depth, ctx->comm->operation};
  ctx->frame_depth = 0;
  return handover;
}

void tess_handover_end(const tess_handover *handover) {
  handover->ctx->frame_depth = handover->frame_depth;
  handover->ctx->comm->operation = handover->operation;
}
