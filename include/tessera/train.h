/* What a training job needs: optimisers, a batch loader and a folder of checkpoints. */
#ifndef TESSERA_TRAIN_H
#define TESSERA_TRAIN_H

#include <tessera/checkpoint.h>
#include <tessera/core.h>

#endif
