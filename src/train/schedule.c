/* Learning rates as functions of the step. */
#include <math.h>
#include <tessera/train.h>

double tess_cosine_schedule(int64_t step, double peak, double least, int64_t warmup_end,
                            int64_t decay_end) {
  if (warmup_end > 0 && step <= warmup_end) return peak * (double)step / (double)warmup_end;
  if (step >= decay_end) return least;
  const double part = (double)(step - warmup_end) / (double)(decay_end - warmup_end);
  return least + (peak - least) * (1 + cos(M_PI * part)) / 2;
}
