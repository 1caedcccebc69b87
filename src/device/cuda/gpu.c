/* The one GPU of this process. */
#include "device/cuda/gpu.h"

#include <pthread.h>

#include "core/status.h"

static pthread_mutex_t claim_lock = PTHREAD_MUTEX_INITIALIZER;
static int claims, ordinal;

/* A new thread reports device 0 without having asked for it, and going back to that would cost a
 * context on another rank's GPU. So a thread's first call leaves ours current. */
static _Thread_local bool thread_has_device;

bool tess_cuda_went_well(cudaError_t error, const char *call, tess_problem *problem) {
  if (error == cudaSuccess) return true;
  (void)cudaGetLastError(); /* or the next launch would be blamed */
  return TESS_PROBLEM(problem, "%s failed: %s", call, cudaGetErrorString(error));
}

void tess_cuda_require(cudaError_t error, const char *call) {
  if (error == cudaSuccess) return;
  tess_fatal(TESS_ERROR_DEVICE, "GPU %d reported to %s: %s", ordinal, call,
             cudaGetErrorString(error));
}

static bool pick(int local_rank, tess_problem *problem) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) {
    ordinal = local_rank % count;
    return true;
  }
  (void)cudaGetLastError();
  if (error == cudaErrorInsufficientDriver) {
    return TESS_PROBLEM(problem, "there is no NVIDIA driver for CUDA %d or later",
                        CUDART_VERSION / 1000);
  }
  return TESS_PROBLEM(problem, "no GPU is visible (%s)", cudaGetErrorString(error));
}

static bool start(struct cudaDeviceProp *properties, tess_problem *problem) {
  if (!tess_cuda_went_well(cudaGetDeviceProperties(properties, ordinal), "cudaGetDeviceProperties",
                           problem)) {
    return false;
  }
  if (10 * properties->major + properties->minor < TESSERA_LEAST_CAPABILITY) {
    return TESS_PROBLEM(problem, "the %s is sm_%d%d, and this build needs sm_%d or later",
                        properties->name, properties->major, properties->minor,
                        TESSERA_LEAST_CAPABILITY);
  }
  thread_has_device = tess_cuda_went_well(cudaSetDevice(ordinal), "cudaSetDevice", problem);
  return thread_has_device;
}

bool tess_cuda_claim(int local_rank, struct cudaDeviceProp *properties, tess_problem *problem) {
  pthread_mutex_lock(&claim_lock);
  const bool claimed = (claims > 0 || pick(local_rank, problem)) && start(properties, problem);
  claims += claimed;
  pthread_mutex_unlock(&claim_lock);
  return claimed;
}

void tess_cuda_unclaim(void) {
  pthread_mutex_lock(&claim_lock);
  claims--;
  pthread_mutex_unlock(&claim_lock);
}

int tess_cuda_ordinal(void) { return ordinal; }

int tess_cuda_enter(void) {
  int previous = ordinal;
  if (thread_has_device) TESS_CUDA_CALL(cudaGetDevice, &previous);
  if (!thread_has_device || previous != ordinal) TESS_CUDA_CALL(cudaSetDevice, ordinal);
  thread_has_device = true;
  return previous;
}

void tess_cuda_leave(const int *previous) {
  if (*previous != ordinal) TESS_CUDA_CALL(cudaSetDevice, *previous);
}
