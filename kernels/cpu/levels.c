/* Picks among the compiled instruction sets. */
#include "kernels/cpu/levels.h"

extern const tess_kernels tess_cpu_table_baseline;

#ifdef __x86_64__

extern const tess_kernels tess_cpu_table_avx2, tess_cpu_table_avx512;

/* These also ask whether the operating system saves the registers. F16C is older than AVX2, and no
 * processor has the one without the other. */
tess_cpu_level tess_cpu_best_level(void) {
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return TESS_CPU_BASELINE;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return wide ? TESS_CPU_AVX512 : TESS_CPU_AVX2;
}

const tess_kernels *tess_cpu_kernels(tess_cpu_level level) {
  if (level == TESS_CPU_AVX512) return &tess_cpu_table_avx512;
  return level == TESS_CPU_AVX2 ? &tess_cpu_table_avx2 : &tess_cpu_table_baseline;
}

#else

tess_cpu_level tess_cpu_best_level(void) { return TESS_CPU_BASELINE; }

const tess_kernels *tess_cpu_kernels(tess_cpu_level level) {
  (void)level;
  return &tess_cpu_table_baseline;
}

#endif
