/* The CPU kernels are compiled once for each instruction set. This picks among them. */
#ifndef TESS_KERNELS_CPU_LEVELS_H
#define TESS_KERNELS_CPU_LEVELS_H

#include "kernels/table.h"

typedef enum tess_cpu_level { TESS_CPU_BASELINE, TESS_CPU_AVX2, TESS_CPU_AVX512 } tess_cpu_level;

/* The highest level that this processor runs. */
tess_cpu_level tess_cpu_best_level(void);

/* The table of a level no higher than that. Kernels that need no workspace (copy, combine, map,
 * select, convert and generate) take a NULL queue too. */
const tess_kernels *tess_cpu_kernels(tess_cpu_level level);

#endif
