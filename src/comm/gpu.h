/* The choice of device and transport, on which all ranks agree. */
#ifndef TESS_COMM_GPU_H
#define TESS_COMM_GPU_H

#include "comm/comm.h"
#include "device/module.h"

typedef enum { TESS_WANT_AUTO, TESS_WANT_CPU, TESS_WANT_CUDA } tess_device_wish;
typedef enum { TESS_SEND_AUTO, TESS_SEND_LINK, TESS_SEND_NCCL } tess_transport_wish;

/* Each is NULL where absent. The caller closes `nccl`, then `backend`, and frees the notes. */
typedef struct tess_gpu {
  tess_backend *backend;
  tess_transport *nccl;
  char *device_note;    /* why `auto` chose no GPU */
  char *transport_note; /* why `auto` chose no NCCL beside a GPU */
  tess_gpu_model model;
} tess_gpu;

/* Collective. Either every rank gets a back end or none does, and likewise NCCL. On failure `gpu`
 * holds nothing. `comm` must outlive the transport. */
tess_status tess_gpu_open(tess_comm *comm, tess_device_wish device, tess_transport_wish transport,
                          tess_gpu *gpu);

/* Collective. GPUs of several models are an error in reproducible mode. Otherwise the first rank
 * prints a warning, which every rank's back end keeps. */
tess_status tess_gpu_compare_models(tess_comm *comm, const tess_gpu *gpu, bool reproducible);

#endif
