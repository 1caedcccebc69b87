/* The NCCL transport. */
#ifndef TESS_COMM_NCCL_TRANSPORT_H
#define TESS_COMM_NCCL_TRANSPORT_H

#include "comm/gpu_link.h"

extern const tess_nccl_module tess_nccl;

#endif
