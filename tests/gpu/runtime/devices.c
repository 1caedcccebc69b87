/* The emulated runtime's devices, settings and errors. */
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/runtime/state.h"

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Atomic cudaError_t kernel_fault;
static _Thread_local cudaError_t last_error;
static _Thread_local int device_of_thread;

int take_lock(void) { return pthread_mutex_lock(&lock); }

void release_lock(const int *held) {
  (void)held;
  pthread_mutex_unlock(&lock);
}

void tess_emulator_refuse(const char *format, ...) {
  char message[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  fprintf(stderr, "emulated GPU: %s\n", message);
  abort();
}

long long tess_emulator_setting(const char *variable, long long otherwise) {
  const char *text = getenv(variable);
  if (!text) return otherwise;
  char *end = NULL;
  const long long value = strtoll(text, &end, 10);
  if (end == text || *end) tess_emulator_refuse("%s=%s is not a number", variable, text);
  return value;
}

bool tess_emulator_injects(const char *fault) {
  const char *wanted = getenv("TESSERA_EMULATED_FAULT");
  return wanted && strcmp(wanted, fault) == 0;
}

static int device_count(void) { return (int)tess_emulator_setting("TESSERA_EMULATED_DEVICES", 8); }

cudaError_t standing_error(void) { return kernel_fault; }

void set_standing_error(cudaError_t error) { kernel_fault = error; }

void tess_emulator_set_error(cudaError_t error) { last_error = error; }

cudaError_t cudaPeekAtLastError(void) { return kernel_fault ? kernel_fault : last_error; }

cudaError_t cudaGetLastError(void) {
  const cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorInvalidValue: return "invalid argument";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "invalid configuration argument";
    case cudaErrorInsufficientDriver: return "the CUDA driver is missing or too old";
    case cudaErrorDevicesUnavailable: return "the device is busy or unavailable";
    case cudaErrorNoDevice: return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorNotReady: return "device not ready";
    case cudaErrorIllegalAddress: return "an illegal memory access was encountered";
    case cudaErrorLaunchOutOfResources: return "too many resources requested for launch";
    case cudaErrorNoKernelImageForDevice:
      return "no kernel image is available for execution on the device";
    default: return "unknown error";
  }
}

const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t cudaGetDeviceCount(int *count) {
  if (tess_emulator_injects("no-driver")) return noted(cudaErrorInsufficientDriver);
  *count = device_count();
  return noted(*count > 0 ? cudaSuccess : cudaErrorNoDevice);
}

cudaError_t cudaDriverGetVersion(int *driverVersion) {
  *driverVersion = tess_emulator_injects("old-driver") ? 12000 : CUDART_VERSION;
  return cudaSuccess;
}

static cudaError_t check_ordinal(int device) {
  int count = 0;
  CUDA_TRY(cudaGetDeviceCount(&count));
  return device >= 0 && device < count ? cudaSuccess : cudaErrorInvalidDevice;
}

int current_device(void) { return device_of_thread; }

cudaError_t cudaGetDevice(int *device) {
  *device = device_of_thread;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  CUDA_TRY(check_ordinal(device));
  if (tess_emulator_injects("busy")) return noted(cudaErrorDevicesUnavailable);
  device_of_thread = device;
  return cudaSuccess;
}

/* A device is named by its place on the node, which a scheduler's binding makes differ from its
 * ordinal. */
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  CUDA_TRY(check_ordinal(device));
  const int place = (int)tess_emulator_setting("TESSERA_EMULATED_FIRST_DEVICE", 0) + device;
  const int capability = (int)tess_emulator_setting("TESSERA_EMULATED_CAPABILITY", 90);
  *prop = (struct cudaDeviceProp){.major = capability / 10, .minor = capability % 10};
  prop->multiProcessorCount = (int)tess_emulator_setting("TESSERA_EMULATED_MULTIPROCESSORS", 132);
  snprintf(prop->name, sizeof prop->name, "emulated GPU %d", place);
  memcpy(prop->uuid.bytes, &place, sizeof place);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
  if (leastPriority) *leastPriority = 0;
  if (greatestPriority) *greatestPriority = -5;
  return cudaSuccess;
}
