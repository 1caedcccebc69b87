/* What a context holds, and the frame that each public call runs in. */
#ifndef TESS_RUNTIME_CONTEXT_H
#define TESS_RUNTIME_CONTEXT_H

#include <pthread.h>
#include <tessera/context.h>

#include "comm/comm.h"
#include "core/status.h"
#include "core/unwind.h"

typedef struct tess_scope_level {
  tess_handle handles; /* the head of a ring */
  uint64_t id;
  bool no_tape, forbids_reshards;
  bool plain_sums;          /* sums are not exact, though the context is reproducible */
  struct tess_group *group; /* the ranks that it runs on */
  struct tess_scope_level *outer;
  struct tess_scope_level *skip; /* some way further out, for finding a scope in a deep nest */
  int64_t depth;
} tess_scope_level;

/* A later layer keeps its own state for a context in an attachment, which is plain data. It names
 * the attachment with a constant of its own. */
typedef struct tess_attachment_kind {
  size_t bytes;
} tess_attachment_kind;

typedef struct tess_attachment {
  const tess_attachment_kind *kind;
  void *data;
} tess_attachment;

struct tess_context {
  int rank, rank_count;
  tess_topology *topology;
  tess_mesh *all_ranks; /* "ranks=N": those that the innermost scope runs on */

  /* NULL in an imagined context. */
  tess_comm *comm;
  tess_device *device;
  struct tess_executor *executor;
  struct tess_plan_cache *plans;
  struct tess_profile *profile; /* NULL unless a table or a trace is wanted */

  tess_init_options settings; /* with the variables read, and without the strings */
  tess_setup setup;
  tess_counters counters;
  char *device_note, *transport_note;
  char *transport_name;
  char *trace_path;
  tess_fault *fault; /* NULL unless faults are returned as statuses */
  pthread_t caller;  /* the thread of the last call */
  int shared_file;   /* the memfd that holds the pool, or -1 */

  tess_scope_level root;
  tess_scope_level *scope; /* the innermost */
  tess_scope_level *spare_scopes;
  uint64_t serial; /* the last number given out, which orders scopes and what is made in them */
  int frame_depth;
  TESS_VECTOR(tess_attachment) attachments;
};

/* Refuses NULL and an imagined context. */
tess_status tess_context_check(const tess_context *ctx);

void *tess_context_attach(tess_context *ctx, const tess_attachment_kind *kind);
void tess_context_free_attachments(tess_context *ctx);

/* The context's attachment of that kind, which is all zero at its first use. */
static inline void *tess_context_attachment(tess_context *context,
                                            const tess_attachment_kind *kind) {
  for (int64_t i = 0; i < context->attachments.count; i++) {
    if (context->attachments.items[i].kind == kind) return context->attachments.items[i].data;
  }
  return tess_context_attach(context, kind);
}

static inline bool tess_sums_are_exact(const tess_context *context) {
  return context->settings.reproducible && !context->scope->plain_sums;
}

/* Opens the root scope; and closes every scope, the root too. */
void tess_scopes_begin(tess_context *ctx);
void tess_scopes_end(tess_context *ctx);

/* Hands the maker's reference to the innermost scope, and returns the object. NULL passes by. */
void *tess_scope_adopt(tess_context *ctx, void *object);

/* Makes this thread's faults end the context's job, unless a catch point takes them. Returns the
 * route that it replaces. */
tess_fault_route tess_context_route_faults(tess_context *ctx, const char *operation);
/* For a context that is closing. */
void tess_context_forget_faults(const tess_context *ctx);

/* For a catch point's `note`: stops the context, and tells its peers. */
void tess_context_note_fault(void *ctx, tess_status status, const char *message);

/* Arms the point, unless the thread is within a call that has one. False, with the point's status
 * set, if a fault has stopped the context. */
bool tess_context_catch(tess_context *ctx, tess_catch_point *point, const char *operation);

static inline bool tess_returns_faults(const tess_context *context) {
  return context && context->fault;
}

/* Where the context returns faults, the function returns `failure` if one has stopped the context,
 * and if one is raised before the function ends. A public call that opens no frame, but allocates,
 * begins with this alone. */
#define TESS_CATCH(ctx, failure)                                            \
  TESS_CATCH_POINT(catch_point);                                            \
  if (tess_returns_faults(ctx)) {                                           \
    if (!tess_context_catch((ctx), &catch_point, __func__)) return failure; \
    if (catch_point.armed) {                                                \
      if (setjmp(catch_point.landing)) return failure;                      \
    }                                                                       \
  }                                                                         \
  (void)0

/* A frame is a scope for a call's temporaries. The outermost one also names the call in faults
 * and in the profile, and carries moves in flight forward. */
typedef struct tess_frame {
  tess_scope scope;
  const char *operation;
  tess_fault_route outer_route;
  tess_call_mark outer_call;
} tess_frame;

/* Beginning is apart from opening, since a fault in it must find the frame's cleanup in place. */
tess_frame tess_frame_open(tess_context *ctx, const char *operation);
void tess_frame_begin(const tess_frame *frame);
void tess_frame_close(tess_frame *frame);

/* Ends a span of the profile once the device has done the span's work. */
void tess_context_end_span(tess_context *ctx);

/* Hands a handle of the frame's to the caller's scope, and returns it. NULL passes by. */
void *tess_frame_yield(tess_frame *frame, void *result);

/* `TESS_ENTER(ctx); ...` begins a public call that returns a status, and `TESS_ENTER_HANDLE(ctx);
 * ... return TESS_YIELD(result);` one that returns a handle. Each is TESS_CATCH and then a frame.
 * TESS_ENTER_ARRAY is for a call that makes an array and changes nothing else, so that it can give
 * up for lack of memory: see tess_array_create_together. */
#define TESS_FRAME_AS(ctx, operation)                           \
  __attribute__((cleanup(tess_frame_close))) tess_frame frame = \
      tess_frame_open((ctx), (operation));                      \
  tess_frame_begin(&frame)
#define TESS_FRAME(ctx) TESS_FRAME_AS(ctx, __func__)
#define TESS_ENTER_AS(ctx, operation)  \
  TESS_CATCH(ctx, catch_point.status); \
  TESS_FRAME_AS(ctx, operation)
#define TESS_ENTER_HANDLE_AS(ctx, operation) \
  TESS_CATCH(ctx, NULL);                     \
  TESS_FRAME_AS(ctx, operation)
#define TESS_ENTER_ARRAY(ctx, operation) \
  TESS_ENTER_HANDLE_AS(ctx, operation);  \
  catch_point.recovers = true
#define TESS_ENTER(ctx) TESS_ENTER_AS(ctx, __func__)
#define TESS_ENTER_HANDLE(ctx) TESS_ENTER_HANDLE_AS(ctx, __func__)
#define TESS_YIELD(result) tess_frame_yield(&frame, (result))

/* For a call that runs a function of the user's. Until the block ends, calls
 * count as the user's own: each is checked, profiled and named in faults. */
typedef struct tess_handover {
  tess_context *ctx;
  int frame_depth;
  const char *operation;
} tess_handover;

tess_handover tess_handover_begin(tess_context *ctx);
void tess_handover_end(const tess_handover *handover);
#define TESS_HAND_OVER(ctx)                                                  \
  TESS_CALL_OUT;                                                             \
  __attribute__((cleanup(tess_handover_end))) const tess_handover handover = \
      tess_handover_begin(ctx)

#endif
