/* The dtypes as sets of real numbers, worked out from their definitions and sharing no code with
 * the kernels. A long double holds an element of any of them exactly. */
#ifndef TESS_TESTS_KERNELS_REFERENCE_H
#define TESS_TESTS_KERNELS_REFERENCE_H

#include <math.h>

#include "core/dtype.h"
#include "harness/check.h"

typedef long double exact;

#define FOR_DTYPES(dtype) for (tess_dtype dtype = TESS_BOOL; dtype <= TESS_F64; dtype++)
#define FOR_FLOATS(dtype) for (tess_dtype dtype = TESS_F16; dtype <= TESS_F64; dtype++)
#define FOR_NUMBERS(dtype) \
  for (tess_dtype dtype = TESS_I32; dtype <= TESS_F64; dtype += dtype < TESS_F16 ? 2 : 1)

/* The gap above 1, and the least positive normal number, of a float dtype. */
exact epsilon_of(tess_dtype dtype);
exact least_normal_of(tess_dtype dtype);

/* The ends of an integer dtype, or the infinities. */
exact least_of(tess_dtype dtype);
exact greatest_of(tess_dtype dtype);

/* The nearest element: floats round to even, and integers truncate and saturate. */
exact rounded(tess_dtype dtype, exact value);

/* An integer as its low 64 bits, and those bits as an element of an integer dtype. */
uint64_t low_bits(exact integer);
exact wrapped(tess_dtype dtype, uint64_t bits);

exact decode(tess_dtype dtype, const void *element);
void encode(tess_dtype dtype, void *element, exact value);

/* Both NaN, or equal and of one sign. */
bool is_same(exact a, exact b);

/* A NaN wins. */
exact extreme_of(tess_reduction reduction, exact a, exact b);

#endif
