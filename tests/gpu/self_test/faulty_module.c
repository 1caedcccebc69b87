/* The emulated module, but with a fault: the kernel that TESSERA_FAULTY_KERNEL names does nothing,
 * or with TESSERA_FAULTY_KERNEL_CRASHES ends the job. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "device/module.h"

static const tess_device_module *sound;
static const tess_module_services *library;

static void misbehave(void) {
  if (getenv("TESSERA_FAULTY_KERNEL_CRASHES")) library->fatal(TESS_ERROR_DEVICE, "a planted fault");
}

static void skip_copy(tess_queue *queue, int64_t size, const tess_copy *boxes, int64_t count) {
  (void)queue, (void)size, (void)boxes, (void)count;
  misbehave();
}

static void skip_combine(tess_queue *queue, tess_dtype dtype, tess_reduction reduction,
                         const tess_combine *boxes, int64_t count) {
  (void)queue, (void)dtype, (void)reduction, (void)boxes, (void)count;
  misbehave();
}

#define DEFINE_SKIP(name, type)                                  \
  static void skip_##name(tess_queue *queue, const type *call) { \
    (void)queue, (void)call, misbehave();                        \
  }
TESS_KERNELS(DEFINE_SKIP)

static tess_backend *open_backend(int local_rank, tess_gpu_identity *identity,
                                  tess_problem *problem) {
  static tess_kernels kernels;
  const char *faulty = getenv("TESSERA_FAULTY_KERNEL");
  tess_backend *backend = sound->open(local_rank, identity, problem);
  if (!backend || !faulty) return backend;
  kernels = *backend->kernels;
#define PLANT(name, type) kernels.name = strcmp(faulty, #name) == 0 ? skip_##name : kernels.name;
  PLANT(copy, );
  PLANT(combine, );
  TESS_KERNELS(PLANT);
  backend->kernels = &kernels;
  return backend;
}

static void attach(const tess_module_services *services) {
  sound = dlsym(dlopen(SOUND_MODULE, RTLD_NOW | RTLD_LOCAL), "tess_cuda_module");
  library = services;
  sound->attach(services);
}

static int ordinal(void) { return sound->ordinal(); }

const tess_device_module tess_cuda_module = {TESSERA_VERSION, attach, open_backend, ordinal};
