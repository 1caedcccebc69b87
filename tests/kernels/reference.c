/* The dtypes as sets of real numbers. */
#include "kernels/reference.h"

#include <float.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold any 64-bit integer");

typedef struct float_format {
  int fraction_bits, bias;
} float_format;

static const float_format formats[] = {
    [TESS_F16] = {10, 15}, [TESS_BF16] = {7, 127}, [TESS_F32] = {23, 127}, [TESS_F64] = {52, 1023}};

static int bits_in(tess_dtype dtype) { return 8 * (int)tess_dtype_size(dtype); }

static bool is_signed(tess_dtype dtype) {
  return dtype == TESS_I8 || dtype == TESS_I16 || dtype == TESS_I32 || dtype == TESS_I64;
}

exact epsilon_of(tess_dtype dtype) { return ldexpl(1, -formats[dtype].fraction_bits); }

exact least_normal_of(tess_dtype dtype) { return ldexpl(1, 1 - formats[dtype].bias); }

exact least_of(tess_dtype dtype) {
  if (tess_dtype_is_float(dtype)) return -INFINITY;
  return is_signed(dtype) ? -greatest_of(dtype) - 1 : 0;
}

exact greatest_of(tess_dtype dtype) {
  if (tess_dtype_is_float(dtype)) return INFINITY;
  return dtype == TESS_BOOL ? 1 : (exact)(UINT64_MAX >> (64 - bits_in(dtype) + is_signed(dtype)));
}

/* That of the binade of a non-zero number, where subnormals share the lowest. */
static int exponent_of(float_format format, exact value) {
  const int exponent = ilogbl(value);
  return exponent > 1 - format.bias ? exponent : 1 - format.bias;
}

exact rounded(tess_dtype dtype, exact value) {
  if (dtype == TESS_BOOL) return value != 0;
  if (!tess_dtype_is_float(dtype)) {
    return isnan(value) ? 0 : fminl(fmaxl(truncl(value), least_of(dtype)), greatest_of(dtype)) + 0;
  }
  if (dtype == TESS_F64) return (double)value;
  if (dtype == TESS_F32) return (float)value;
  if (value == 0 || !isfinite(value)) return value;
  const float_format format = formats[dtype];
  const int last_place = exponent_of(format, value) - format.fraction_bits;
  const exact result = ldexpl(rintl(ldexpl(value, -last_place)), last_place);
  return result != 0 && ilogbl(result) > format.bias ? copysignl(INFINITY, value) : result;
}

uint64_t low_bits(exact integer) { return integer < 0 ? -(uint64_t)-integer : (uint64_t)integer; }

exact wrapped(tess_dtype dtype, uint64_t bits) {
  if (dtype == TESS_BOOL) return bits != 0;
  const int unused = 64 - bits_in(dtype);
  const exact value = (exact)(bits << unused >> unused);
  return value > greatest_of(dtype) ? value + 2 * least_of(dtype) : value;
}

static exact decode_half(float_format format, int bits) {
  const int one = 1 << format.fraction_bits;
  const int field = (bits & 0x7fff) / one;
  const int fraction = bits % one;
  const exact size = field == 2 * format.bias + 1 ? (fraction ? NAN : INFINITY)
                     : field == 0
                         ? ldexpl(fraction, 1 - format.bias - format.fraction_bits)
                         : ldexpl(one + fraction, field - format.bias - format.fraction_bits);
  return bits & 0x8000 ? -size : size;
}

static uint64_t encode_half(float_format format, exact value) {
  const uint64_t one = 1U << format.fraction_bits;
  const uint64_t sign = signbit(value) ? 0x8000 : 0;
  if (value == 0) return sign;
  if (!isfinite(value)) return sign + (2 * format.bias + 1) * one + (isnan(value) ? one / 2 : 0);
  const int exponent = exponent_of(format, value);
  const uint64_t digits = (uint64_t)ldexpl(fabsl(value), format.fraction_bits - exponent);
  return sign + (exponent + format.bias - 1) * one + digits;
}

exact decode(tess_dtype dtype, const void *element) {
  if (dtype == TESS_F64) return *(const double *)element;
  if (dtype == TESS_F32) return *(const float *)element;
  uint64_t bits = 0;
  memcpy(&bits, element, tess_dtype_size(dtype));
  if (dtype == TESS_BOOL) return (exact)bits; /* so that a true other than 1 shows */
  return tess_dtype_is_float(dtype) ? decode_half(formats[dtype], (int)bits) : wrapped(dtype, bits);
}

void encode(tess_dtype dtype, void *element, exact value) {
  value = rounded(dtype, value);
  if (dtype == TESS_F64) {
    *(double *)element = (double)value;
  } else if (dtype == TESS_F32) {
    *(float *)element = (float)value;
  } else {
    const uint64_t bits =
        tess_dtype_is_float(dtype) ? encode_half(formats[dtype], value) : low_bits(value);
    memcpy(element, &bits, tess_dtype_size(dtype));
  }
}

bool is_same(exact a, exact b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

exact extreme_of(tess_reduction reduction, exact a, exact b) {
  if (isnan(a) || isnan(b)) return NAN;
  return reduction == TESS_MAX ? fmaxl(a, b) : fminl(a, b);
}
