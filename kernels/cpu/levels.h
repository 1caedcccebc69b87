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

/* The threads that products may use. Process-wide, as BLAS has it. */
void tess_cpu_set_threads(int threads);
int tess_cpu_threads(void); /* 0 until they are set */
const char *tess_cpu_blas_version(void);

#endif
