/* Text and JSON for what files hold. */
#include "words.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

cli_words cli_text(const char *text) {
  cli_words words;
  tess_escape(words.text, sizeof words.text, text);
  return words;
}

cli_words cli_shape_text(tess_shape shape) {
  cli_words words = {"["};
  size_t length = 1;
  for (int axis = 0; axis < shape.ndim; axis++) {
    length += (size_t)snprintf(words.text + length, sizeof words.text - length, "%s%" PRId64,
                               axis ? ", " : "", shape.dims[axis]);
  }
  words.text[length] = ']';
  return words;
}

cli_words cli_type_text(const tess_file_entry *entry) {
  if (*entry->obstacle) return (cli_words){"unreadable"};
  if (entry->kind == TESS_ENTRY_STRING) return (cli_words){"string"};
  if (entry->is_bytes) return (cli_words){"bytes"};
  cli_words words;
  snprintf(words.text, sizeof words.text, "%s %.256s", tess_dtype_name(entry->dtype),
           cli_shape_text(entry->shape).text);
  return words;
}

json_t *cli_json_text(const char *text) {
  json_t *string = json_string(text);
  return string ? string : json_string(cli_text(text).text);
}

json_t *cli_json_integers(const int64_t *values, int64_t count) {
  json_t *list = json_array();
  for (int64_t i = 0; i < count; i++) json_array_append_new(list, json_integer(values[i]));
  return list;
}

json_t *cli_json_shape(tess_shape shape) { return cli_json_integers(shape.dims, shape.ndim); }

tess_shape cli_index_of(tess_shape shape, int64_t position) {
  tess_shape index = shape;
  for (int axis = shape.ndim - 1; axis >= 0; axis--) {
    index.dims[axis] = position % shape.dims[axis];
    position /= shape.dims[axis];
  }
  return index;
}

/* A float with a sign, of at most 16 bits. The code after the greatest finite value's is an
 * infinity if the format has one. The rest are NaNs, as is the negative zero of an FNUZ format. */
typedef struct small_float {
  int sign_bit, mantissa_bits, bias, greatest;
  bool has_infinity;
} small_float;

static const small_float small_floats[] = {
    [TESS_F16] = {15, 10, 15, 0x7bff, true},     [TESS_BF16] = {15, 7, 127, 0x7f7f, true},
    [TESS_F8_E4M3] = {7, 3, 7, 0x7e, false},     [TESS_F8_E5M2] = {7, 2, 15, 0x7b, true},
    [TESS_F8_E4M3FNUZ] = {7, 3, 8, 0x7f, false}, [TESS_F8_E5M2FNUZ] = {7, 2, 16, 0x7f, false}};

static double value_of_code(const small_float *format, int code) {
  const int size = code & ((1 << format->sign_bit) - 1), one = 1 << format->mantissa_bits;
  const int exponent = size >> format->mantissa_bits;
  double value = ldexp((size & (one - 1)) + (exponent ? one : 0),
                       (exponent ? exponent : 1) - format->bias - format->mantissa_bits);
  if (size > format->greatest || code == format->greatest + 1) {
    value = format->has_infinity && size == format->greatest + 1 ? INFINITY : NAN;
  }
  return code == size ? value : -value;
}

bool cli_is_complex(tess_dtype dtype) { return dtype == TESS_C64 || dtype == TESS_C128; }

cli_number cli_value(tess_dtype dtype, const void *values, int64_t position) {
  const uint8_t *bytes = values;
  switch (dtype) {
    case TESS_BOOL:
    case TESS_U8: return bytes[position];
    case TESS_I8: return ((const int8_t *)values)[position];
    case TESS_I16: return ((const int16_t *)values)[position];
    case TESS_U16: return ((const uint16_t *)values)[position];
    case TESS_I32: return ((const int32_t *)values)[position];
    case TESS_U32: return ((const uint32_t *)values)[position];
    case TESS_I64: return ((const int64_t *)values)[position];
    case TESS_U64: return ((const uint64_t *)values)[position];
    case TESS_F16:
    case TESS_BF16:
      return value_of_code(&small_floats[dtype], ((const uint16_t *)values)[position]);
    case TESS_F32: return ((const float *)values)[position];
    case TESS_F64: return ((const double *)values)[position];
    case TESS_C64: return ((const float complex *)values)[position];
    case TESS_C128: return ((const double complex *)values)[position];
    case TESS_F8_E8M0: return bytes[position] == 0xff ? NAN : ldexp(1, bytes[position] - 127);
    default: return value_of_code(&small_floats[dtype], bytes[position]);
  }
}

static cli_value_words real_text(tess_dtype dtype, long double value) {
  if (dtype == TESS_BOOL)
    return value != 0 ? (cli_value_words){"true"} : (cli_value_words){"false"};
  if (isnan(value)) return (cli_value_words){"nan"};
  cli_value_words words;
  if (dtype < TESS_F16) {
    snprintf(words.text, sizeof words.text, "%.0Lf", value);
    return words;
  }
  const bool is_double = dtype == TESS_F64 || dtype == TESS_C128;
  for (int digits = is_double ? 15 : 6; digits <= 17; digits++) {
    snprintf(words.text, sizeof words.text, "%.*g", digits, (double)value);
    const double read = strtod(words.text, NULL);
    if ((is_double ? read : (float)read) == value) break;
  }
  return words;
}

cli_value_words cli_value_text(tess_dtype dtype, cli_number value) {
  const cli_value_words real = real_text(dtype, creall(value));
  if (!cli_is_complex(dtype)) return real;
  const cli_value_words imaginary = real_text(dtype, cimagl(value));
  cli_value_words words;
  snprintf(words.text, sizeof words.text, "%.30s%s%.30sj", real.text,
           imaginary.text[0] == '-' ? "" : "+", imaginary.text);
  return words;
}
