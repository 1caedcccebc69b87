/* Casts of contiguous elements, which is also how the other kernels widen and narrow halves. */
#ifndef TESS_KERNELS_CPU_CONVERT_H
#define TESS_KERNELS_CPU_CONVERT_H

#include "kernels/cpu/entries.h"

void LEVEL(cast)(tess_dtype to, void *result, tess_dtype from, const void *source, int64_t count);

#endif
