/* Looking for values that are not finite among an optimiser's arrays. */
#ifndef TESS_TRAIN_FINITE_H
#define TESS_TRAIN_FINITE_H

#include "train/gradient_norm.h"

/* Local, for a ready array of floats. The host waits for the device. */
bool tess_share_has_negative_infinity(tess_array *array, tess_share share);

#endif
