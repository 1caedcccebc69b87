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

/* Local. The ordinal of the rank's GPU, for cudaSetDevice. Fails if the context runs on the CPU. */
TESS_API tess_status tess_cuda_device(const tess_context *ctx, int *device);

#endif
