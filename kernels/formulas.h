/* The formulas of formula_list.h, for each wide dtype T of their domain (f32, f64, i32, i64, bool):
 *
 *   tess_NAME_T(x)      tess_NAME_gradient_T(g, v)
 *   tess_NAME_T(a, b)   tess_NAME_gradient_a_T(g, a, b)   tess_NAME_gradient_b_T(g, a, b)
 *
 * Gradients exist for f32 and f64. Each formula is written once, in formulas_typed.h. */
#ifndef TESS_KERNELS_FORMULAS_H
#define TESS_KERNELS_FORMULAS_H

#include "kernels/elementary.h"
#include "kernels/formula_list.h"

TESS_INLINE bool tess_logical_and_bool(bool a, bool b) { return a & b; }
TESS_INLINE bool tess_logical_or_bool(bool a, bool b) { return a | b; }
TESS_INLINE bool tess_logical_not_bool(bool x) { return !x; }

#define NUMBER_T int32_t
#define WRAPPING_T uint32_t
#define SUFFIX _i32
#include "kernels/formulas_typed.h"

#define NUMBER_T int64_t
#define WRAPPING_T uint64_t
#define SUFFIX _i64
#include "kernels/formulas_typed.h"

#define NUMBER_T float
#define WRAPPING_T float
#define SUFFIX _f32
#define LIBM(name) name##f
#include "kernels/formulas_typed.h"

#define NUMBER_T double
#define WRAPPING_T double
#define SUFFIX _f64
#define LIBM(name) name
#include "kernels/formulas_typed.h"

#endif
