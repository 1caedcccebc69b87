/* The CUDA back end. */
#ifndef TESS_DEVICE_CUDA_BACKEND_H
#define TESS_DEVICE_CUDA_BACKEND_H

#include "device/module.h"

/* As tess_device_module has it. */
tess_backend *tess_cuda_open(int local_rank, tess_gpu_identity *identity, tess_problem *problem);

#endif
