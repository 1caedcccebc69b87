/* The calls of <tessera/cuda.h>. The library builds without NVIDIA's headers, so they are declared
 * here again, with the type that cudaStream_t names. */
#include "device/module.h"
#include "runtime/context.h"

struct CUstream_st;
TESS_API tess_status tess_cuda_stream(const tess_context *ctx, struct CUstream_st **stream);
TESS_API tess_status tess_cuda_follow(tess_context *ctx, struct CUstream_st *stream);
TESS_API tess_status tess_cuda_precede(tess_context *ctx, struct CUstream_st *stream);
TESS_API tess_status tess_cuda_finish(tess_context *ctx);
TESS_API tess_status tess_cuda_device(const tess_context *ctx, int *device);

static tess_status check_on_gpu(const tess_context *ctx, const void *result) {
  TESS_TRY(tess_context_check(ctx));
  if (!result) return tess_fail(TESS_ERROR_ARGUMENT, "there is nowhere to put the result");
  if (ctx->device->backend) return TESS_OK;
  return tess_fail(TESS_ERROR_UNSUPPORTED, "the context runs on the CPU, and so has no GPU");
}

tess_status tess_cuda_stream(const tess_context *ctx, struct CUstream_st **stream) {
  TESS_TRY(check_on_gpu(ctx, stream));
  *stream = ctx->device->compute->stream;
  return TESS_OK;
}

static void order_queues(tess_backend *backend, tess_queue *first, tess_queue *second) {
  tess_event *event = backend->record(backend, first);
  backend->follow(backend, second, event);
  backend->discard(backend, event);
}

tess_status tess_cuda_follow(tess_context *ctx, struct CUstream_st *stream) {
  TESS_TRY(check_on_gpu(ctx, ctx));
  TESS_ENTER(ctx);
  order_queues(ctx->device->backend, &(tess_queue){.stream = stream}, ctx->device->compute);
  return TESS_OK;
}

tess_status tess_cuda_precede(tess_context *ctx, struct CUstream_st *stream) {
  TESS_TRY(check_on_gpu(ctx, ctx));
  TESS_ENTER(ctx);
  order_queues(ctx->device->backend, ctx->device->compute, &(tess_queue){.stream = stream});
  return TESS_OK;
}

tess_status tess_cuda_finish(tess_context *ctx) {
  TESS_TRY(check_on_gpu(ctx, ctx));
  TESS_ENTER(ctx);
  tess_device_finish(ctx->device);
  return TESS_OK;
}

tess_status tess_cuda_device(const tess_context *ctx, int *device) {
  TESS_TRY(check_on_gpu(ctx, device));
  *device = tess_module_loaded()->ordinal();
  return TESS_OK;
}
