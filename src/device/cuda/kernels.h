/* The CUDA kernels, each called with this process's GPU current. */
#ifndef TESS_DEVICE_CUDA_KERNELS_H
#define TESS_DEVICE_CUDA_KERNELS_H

#include "kernels/table.h"

extern const tess_kernels tess_kernels_on_gpu;

#endif
