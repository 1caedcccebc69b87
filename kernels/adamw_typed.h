/* The arithmetic of AdamW. adamw.h includes this once for each NUMBER_T. */
#define T NUMBER_T
#define F(name) TESS_JOIN(tess_##name, SUFFIX)

typedef struct F(adamw_factors) {
  T beta1, rest1, beta2, rest2; /* rest = 1 - beta, taken before rounding */
  T decay, step_size, deviation_scale, epsilon;
} F(adamw_factors);

static inline F(adamw_factors) F(adamw_prepare)(const tess_adamw_update *call) {
  F(adamw_factors) factors;
  factors.beta1 = (T)call->beta1;
  factors.rest1 = (T)(1 - call->beta1);
  factors.beta2 = (T)call->beta2;
  factors.rest2 = (T)(1 - call->beta2);
  factors.decay = (T)(1 - call->learning_rate * call->weight_decay);
  factors.step_size = (T)(call->learning_rate / (1 - pow(call->beta1, (double)call->step)));
  factors.deviation_scale = (T)(1 / sqrt(1 - pow(call->beta2, (double)call->step)));
  factors.epsilon = (T)call->epsilon;
  return factors;
}

TESS_INLINE T F(adamw_step)(const F(adamw_factors) * factors, T parameter, T gradient, T *first,
                            T *second) {
  const T mean = F(mul_add)(factors->beta1, *first, factors->rest1 * gradient);
  const T square = F(mul_add)(factors->beta2, *second, factors->rest2 * gradient * gradient);
  const T deviation = F(mul_add)(LIBM(sqrt)(square), factors->deviation_scale, factors->epsilon);
  *first = mean;
  *second = square;
  return F(mul_add)(-factors->step_size, mean / deviation, parameter * factors->decay);
}

#undef F
#undef T
#undef LIBM
#undef NUMBER_T
#undef SUFFIX
