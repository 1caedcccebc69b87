/* The check that every call makes of its context, and what later layers attach to one. */
#include "runtime/context.h"

tess_status tess_context_check(const tess_context *ctx) {
  if (!ctx) return tess_passed_null();
  if (ctx->comm) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "a context of imagined ranks has only shardings and prices");
}

void *tess_context_attach(tess_context *ctx, const tess_attachment_kind *kind) {
  void *data = tess_allocate(1, kind->bytes);
  *TESS_APPEND(ctx->attachments) = (tess_attachment){kind, data};
  return data;
}

void tess_context_free_attachments(tess_context *ctx) {
  for (int64_t i = 0; i < ctx->attachments.count; i++) free(ctx->attachments.items[i].data);
  free(ctx->attachments.items);
}
