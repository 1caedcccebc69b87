/* For programs that run CUDA code of their own on Tessera's tiles. Opt-in, since it brings in
 * <cuda_runtime_api.h>. */
#ifndef TESSERA_CUDA_H
#define TESSERA_CUDA_H

#include <cuda_runtime_api.h>
#include <tessera/core.h>

/* Local. The stream that the context computes on, which it owns. Work given to it sees every tile
 * that tess_array_tile has returned, and comes before later operations. It does not wait for the
 * default stream. Fails if the context runs on the CPU. */
TESS_API tess_status tess_cuda_stream(const tess_context *ctx, cudaStream_t *stream);

/* Local. These order the context's stream with another on the same GPU, and the host does not wait.
 * After the first, the context's work waits for what `stream` has been given so far. After the
 * second, `stream` waits for the context's work so far. */
TESS_API tess_status tess_cuda_follow(tess_context *ctx, cudaStream_t stream);
TESS_API tess_status tess_cuda_precede(tess_context *ctx, cudaStream_t stream);

/* Local. The host waits for the context's work so far, as it must before it frees wrapped memory.
 */
TESS_API tess_status tess_cuda_finish(tess_context *ctx);

/* Local. The ordinal of the rank's GPU, for cudaSetDevice. Fails if the context runs on the CPU. */
TESS_API tess_status tess_cuda_device(const tess_context *ctx, int *device);

#endif
