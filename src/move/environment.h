/* What moves run on. Its owner keeps all of it for longer than the executor. */
#ifndef TESS_MOVE_ENVIRONMENT_H
#define TESS_MOVE_ENVIRONMENT_H

#include <tessera/context.h>

#include "comm/comm.h"
#include "comm/transport/shared_memory.h"

typedef struct tess_move_environment {
  tess_comm *comm;
  tess_device *device;
  const tess_init_options *settings; /* for the scratch cap, and whether sums must be exact */
  tess_counters *counters;
} tess_move_environment;

#endif
