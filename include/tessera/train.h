/* What a training job needs: optimisers, a batch loader and a folder of checkpoints. */
#ifndef TESSERA_TRAIN_H
#define TESSERA_TRAIN_H

#include <tessera/checkpoint.h>
#include <tessera/core.h>

/* Local. The rank that mpirun or srun gave this process, or 0 without one. It needs no context, so
 * a program can print a usage error, or why tess_init failed, once. */
TESS_API int tess_launcher_rank(void);

#endif
