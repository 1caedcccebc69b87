/* The choice of device and transport. */
#include "comm/gpu.h"

#include "core/status.h"

tess_status tess_gpu_open(tess_comm *comm, tess_device_wish device, tess_transport_wish transport,
                          tess_gpu *gpu) {
  (void)comm;
  *gpu = (tess_gpu){0};
  if (device == TESS_WANT_CUDA || transport == TESS_CARRY_NCCL) {
    return tess_fail(TESS_ERROR_DEVICE, "this build has no CUDA module");
  }
  if (device == TESS_WANT_AUTO) gpu->device_note = tess_format("this build has no CUDA module");
  return TESS_OK;
}
