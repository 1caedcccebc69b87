/* The one GPU of this process, and making it current around calls into CUDA. */
#ifndef TESS_DEVICE_CUDA_GPU_H
#define TESS_DEVICE_CUDA_GPU_H

#include <cuda_runtime_api.h>

#include "device/module.h"

/* Each back end claims it, and the first picks it. It is left as the thread's current device. */
bool tess_cuda_claim(int local_rank, struct cudaDeviceProp *properties, tess_problem *problem);
void tess_cuda_unclaim(void);
int tess_cuda_ordinal(void);

/* The program around us may have made another device current. `TESS_ON_GPU;` makes ours current
 * until the block ends. */
int tess_cuda_enter(void);
void tess_cuda_leave(const int *previous);
#define TESS_ON_GPU \
  __attribute__((cleanup(tess_cuda_leave), unused)) const int previous_device = tess_cuda_enter()

/* Whether a call succeeded; if not, why not. */
bool tess_cuda_went_well(cudaError_t error, const char *call, tess_problem *problem);

/* Ends the job if a call failed. */
void tess_cuda_require(cudaError_t error, const char *call);
#define TESS_CUDA_CALL(function, ...) tess_cuda_require(function(__VA_ARGS__), #function)

#endif
