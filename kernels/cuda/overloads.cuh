/* The shared formulas, chosen by the type of their arguments: formula::add::of(a, b). */
#ifndef TESS_KERNELS_CUDA_OVERLOADS_CUH
#define TESS_KERNELS_CUDA_OVERLOADS_CUH

#include <type_traits>

#include "kernels/cuda/launch.cuh"
#include "kernels/formulas.h"

namespace tess::formula {

#define OVERLOAD(type, function)                    \
  template <typename... Rest>                       \
  static DEVICE auto of(type first, Rest... rest) { \
    return function(first, rest...);                \
  }
#define OVERLOADS_BOOL(name) OVERLOAD(uint8_t, name##_bool)
#define OVERLOADS_FLOAT(name) OVERLOAD(float, name##_f32) OVERLOAD(double, name##_f64)
#define OVERLOADS_NUMBER(name) \
  OVERLOADS_FLOAT(name) OVERLOAD(int32_t, name##_i32) OVERLOAD(int64_t, name##_i64)

#define FORMULA(name, in)                                   \
  struct name {                                             \
    static constexpr tess_domain domain = TESS_DOMAIN_##in; \
    OVERLOADS_##in(tess_##name)                             \
  };
#define UNARY(name, in, reads) FORMULA(name, in) FORMULA(name##_gradient, FLOAT)
#define BINARY(name, in) \
  FORMULA(name, in) FORMULA(name##_gradient_a, FLOAT) FORMULA(name##_gradient_b, FLOAT)
#define PREDICATE(name, in, operands) FORMULA(name, in)

TESS_UNARY_FORMULAS(UNARY)
TESS_BINARY_FORMULAS(BINARY)
TESS_PREDICATE_FORMULAS(PREDICATE)

#undef OVERLOAD
#undef OVERLOADS_BOOL
#undef OVERLOADS_FLOAT
#undef OVERLOADS_NUMBER
#undef FORMULA
#undef UNARY
#undef BINARY
#undef PREDICATE

/* Whether the formula has a form for the wide type W. Bools are held as uint8_t. */
template <typename Formula, typename W>
constexpr bool TAKES = std::is_same_v<W, uint8_t> ? Formula::domain == TESS_DOMAIN_BOOL
                                                  : Formula::domain == TESS_DOMAIN_NUMBER ||
                                                        (Formula::domain == TESS_DOMAIN_FLOAT &&
                                                         std::is_floating_point_v<W>);

}  // namespace tess::formula

#endif
