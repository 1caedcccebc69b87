/* Contiguous wide elements, folded into one. The order depends on the count alone. */
#ifndef TESS_KERNELS_CPU_SUMS_H
#define TESS_KERNELS_CPU_SUMS_H

#include "kernels/cpu/number.h"

/* Pairwise. */
number TYPED(sum)(const number *x, int64_t count);
number TYPED(dot)(const number *x, const number *y, int64_t count);

/* Of at least one element. A NaN wins. */
number TYPED(greatest)(const number *x, int64_t count);
number TYPED(least)(const number *x, int64_t count);

#endif
