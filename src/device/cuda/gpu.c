/* The one GPU of this process. */
#include "device/cuda/gpu.h"

#include <pthread.h>

#include "core/clock.h"
#include "core/thread.h"

static pthread_mutex_t claim_lock = PTHREAD_MUTEX_INITIALIZER;
static int claims, ordinal;

static pthread_mutex_t visit_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static tess_cuda_visit *visits; /* of all threads, the newest first */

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

/* A driver for CUDA 12.0 runs a 12.x program, but only until a launch has a large parameter. */
static bool driver_suffices(tess_problem *problem) {
  int version = 0;
  if (!tess_cuda_went_well(cudaDriverGetVersion(&version), "cudaDriverGetVersion", problem)) {
    return false;
  }
  return CUDART_VERSION < 12010 || version >= 12010 ||
         TESS_PROBLEM(problem, "the NVIDIA driver is for CUDA %d.%d, and this build needs 12.1",
                      version / 1000, version % 1000 / 10);
}

static bool pick(int local_rank, tess_problem *problem) {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) {
    ordinal = local_rank % count;
    return driver_suffices(problem);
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

tess_fault_route tess_cuda_route(void) {
  const tess_fault_route route = tess_route_faults((tess_fault_route){0});
  tess_route_faults(route);
  return route;
}

void tess_cuda_enter(tess_cuda_visit *visit) {
  *visit = (tess_cuda_visit){.previous_device = ordinal, .route = tess_cuda_route()};
  pthread_mutex_lock(&visit_lock);
  visit->next = visits;
  visits = visit;
  pthread_mutex_unlock(&visit_lock);
  if (thread_has_device) TESS_CUDA_CALL(cudaGetDevice, &visit->previous_device);
  if (!thread_has_device || visit->previous_device != ordinal) {
    TESS_CUDA_CALL(cudaSetDevice, ordinal);
  }
  thread_has_device = true;
}

void tess_cuda_leave(tess_cuda_visit *visit) {
  pthread_mutex_lock(&visit_lock);
  tess_cuda_visit **link = &visits;
  while (*link != visit) link = &(*link)->next;
  *link = visit->next;
  pthread_mutex_unlock(&visit_lock);
  if (visit->previous_device != ordinal) TESS_CUDA_CALL(cudaSetDevice, visit->previous_device);
}

/* A fault in `act` may end this thread alone, which must not keep the lock. */
void tess_cuda_if_held_up(const void *owner, void (*act)(void *argument, double seconds),
                          void *argument) {
  const double now = tess_seconds();
  TESS_LOCK(&visit_lock);
  tess_cuda_visit *visit = visits;
  while (visit && visit->route.owner != owner) visit = visit->next;
  if (visit && visit->first_seen == 0) {
    visit->first_seen = now;
  } else if (visit) {
    tess_route_faults(visit->route);
    act(argument, now - visit->first_seen);
  }
}
