/* The module's way to the library's messages and faults. */
#ifndef TESS_DEVICE_CUDA_SERVICES_H
#define TESS_DEVICE_CUDA_SERVICES_H

#include "device/module.h"

void tess_cuda_attach(const tess_module_services *given);

#endif
