/* The module's one export. It is here because it names both the device and the transport. */
#include "comm/transport/nccl/transport.h"
#include "device/cuda/backend.h"
#include "device/cuda/gpu.h"
#include "device/cuda/services.h"

const tess_device_module tess_cuda_module = {.version = TESSERA_VERSION,
                                             .attach = tess_cuda_attach,
                                             .open = tess_cuda_open,
                                             .ordinal = tess_cuda_ordinal,
                                             .nccl = &tess_nccl};
