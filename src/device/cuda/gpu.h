/* The one GPU of this process, and making it current around calls into CUDA. */
#ifndef TESS_DEVICE_CUDA_GPU_H
#define TESS_DEVICE_CUDA_GPU_H

#include <cuda_runtime_api.h>

#include "core/status.h"
#include "device/module.h"

/* Each back end claims it, and the first picks it. It is left as the thread's current device. */
bool tess_cuda_claim(int local_rank, struct cudaDeviceProp *properties, tess_problem *problem);
void tess_cuda_unclaim(void);
int tess_cuda_ordinal(void);

/* The program around us may have made another device current. `TESS_ON_GPU;` makes ours current
 * until the block ends. */
typedef struct tess_cuda_visit {
  int previous_device;
  tess_fault_route route;
  double first_seen; /* by tess_cuda_if_held_up */
  struct tess_cuda_visit *next;
} tess_cuda_visit;

void tess_cuda_enter(tess_cuda_visit *visit);
void tess_cuda_leave(tess_cuda_visit *visit);
#define TESS_ON_GPU                                                \
  __attribute__((cleanup(tess_cuda_leave))) tess_cuda_visit visit; \
  tess_cuda_enter(&visit)

/* The route of this thread's faults. */
tess_fault_route tess_cuda_route(void);

/* For another thread to poll. If an earlier poll found the route's owner in the block that it is in
 * now, this takes on its route and acts, given the seconds since. Meanwhile the owner cannot leave
 * the block, so it never goes on to use what an aborted transfer has left behind. */
void tess_cuda_if_held_up(const void *owner, void (*act)(void *argument, double seconds),
                          void *argument);

/* Whether a call succeeded; if not, why not. */
bool tess_cuda_went_well(cudaError_t error, const char *call, tess_problem *problem);

/* Ends the job if a call failed. */
void tess_cuda_require(cudaError_t error, const char *call);
#define TESS_CUDA_CALL(function, ...) tess_cuda_require(function(__VA_ARGS__), #function)

#endif
