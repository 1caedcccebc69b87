/* The NCCL transport. */
#ifndef TESS_COMM_TRANSPORT_NCCL_TRANSPORT_H
#define TESS_COMM_TRANSPORT_NCCL_TRANSPORT_H

#include "comm/transport/nccl_module.h"

extern const tess_nccl_module tess_nccl;

#endif
