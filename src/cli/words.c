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

static double value_of_half(uint16_t bits, int mantissa_bits) {
  const int top = (1 << (15 - mantissa_bits)) - 1;
  const int exponent = bits >> mantissa_bits & top;
  const int mantissa = bits & ((1 << mantissa_bits) - 1);
  const int unit = (exponent ? exponent : 1) - top / 2 - mantissa_bits;
  const double special = mantissa ? NAN : INFINITY;
  const double size =
      exponent == top ? special : ldexp(mantissa + (exponent ? 1 << mantissa_bits : 0), unit);
  return bits >> 15 ? -size : size;
}

long double cli_value(tess_dtype dtype, const void *values, int64_t position) {
  switch (dtype) {
    case TESS_I8: return ((const int8_t *)values)[position];
    case TESS_I16: return ((const int16_t *)values)[position];
    case TESS_U16: return ((const uint16_t *)values)[position];
    case TESS_I32: return ((const int32_t *)values)[position];
    case TESS_U32: return ((const uint32_t *)values)[position];
    case TESS_I64: return ((const int64_t *)values)[position];
    case TESS_U64: return ((const uint64_t *)values)[position];
    case TESS_F16: return value_of_half(((const uint16_t *)values)[position], 10);
    case TESS_BF16: return value_of_half(((const uint16_t *)values)[position], 7);
    case TESS_F32: return ((const float *)values)[position];
    case TESS_F64: return ((const double *)values)[position];
    default: return ((const uint8_t *)values)[position];
  }
}

cli_value_words cli_value_text(tess_dtype dtype, long double value) {
  if (dtype == TESS_BOOL)
    return value != 0 ? (cli_value_words){"true"} : (cli_value_words){"false"};
  if (isnan(value)) return (cli_value_words){"nan"};
  cli_value_words words;
  if (dtype < TESS_F16) {
    snprintf(words.text, sizeof words.text, "%.0Lf", value);
    return words;
  }
  for (int digits = dtype == TESS_F64 ? 15 : 6; digits <= 17; digits++) {
    snprintf(words.text, sizeof words.text, "%.*g", digits, (double)value);
    const double read = strtod(words.text, NULL);
    if ((dtype == TESS_F64 ? read : (float)read) == value) break;
  }
  return words;
}
