/* Option structs and settings. */
#include "core/options.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/status.h"

static tess_status read_size(const void *given, const char *type, size_t *size) {
  enum { LARGEST_STRUCT = 4096 };
  memcpy(size, given, sizeof *size);
  if (*size >= sizeof *size && *size <= LARGEST_STRUCT) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "a %s has size %zu: set it to sizeof(%s)", type, *size,
                   type);
}

tess_status tess_options_read(void *options, size_t size, const void *given, const char *type) {
  memset(options, 0, size);
  if (!given) return TESS_OK;
  size_t given_size;
  TESS_TRY(read_size(given, type, &given_size));
  for (size_t at = size; at < given_size; at++) {
    if (((const char *)given)[at] == 0) continue;
    return tess_fail(TESS_ERROR_UNSUPPORTED, "a %s sets a field that Tessera %s does not have",
                     type, tess_version());
  }
  memcpy(options, given, given_size < size ? given_size : size);
  return TESS_OK;
}

tess_status tess_options_write(void *given, const void *values, size_t size, const char *type) {
  if (!given) return tess_fail(TESS_ERROR_ARGUMENT, "the %s to fill is NULL", type);
  size_t given_size;
  TESS_TRY(read_size(given, type, &given_size));
  memset(given, 0, given_size);
  memcpy(given, values, given_size < size ? given_size : size);
  memcpy(given, &given_size, sizeof given_size);
  return TESS_OK;
}

const char *tess_setting_text(const char *variable, const char *given) {
  if (given) return given;
  const char *text = getenv(variable);
  return text && *text ? text : NULL;
}

tess_status tess_setting_choice(const char *variable, const char *given, const char *const *choices,
                                int *index) {
  const char *text = tess_setting_text(variable, given);
  char listed[256] = "";
  for (*index = 0; choices[*index]; ++*index) {
    if (!text || strcmp(text, choices[*index]) == 0) return TESS_OK;
    const size_t length = strlen(listed);
    snprintf(listed + length, sizeof listed - length, "%s%s", length ? ", " : "", choices[*index]);
  }
  return tess_fail(TESS_ERROR_ARGUMENT, "%s%s is \"%s\", not one of %s",
                   given ? "the option for " : "", variable, text, listed);
}

static tess_status read_number(const char *variable, double most, bool whole, double *value) {
  const char *text = *value == 0 ? tess_setting_text(variable, NULL) : NULL;
  char *end = "";
  if (text) *value = strtod(text, &end);
  if (*end == '\0' && *value >= 0 && *value <= most && (!whole || *value == floor(*value))) {
    return TESS_OK;
  }
  const char *kind = whole ? "a whole number" : "a number";
  if (text) {
    return tess_fail(TESS_ERROR_ARGUMENT, "%s is \"%s\", not %s from 0 to %.0f", variable, text,
                     kind, most);
  }
  return tess_fail(TESS_ERROR_ARGUMENT, "the option for %s is %g, not %s from 0 to %.0f", variable,
                   *value, kind, most);
}

tess_status tess_setting_real(const char *variable, double most, double *value) {
  return read_number(variable, most, false, value);
}

tess_status tess_setting_integer(const char *variable, int64_t most, int64_t *value) {
  double number = (double)*value;
  TESS_TRY(read_number(variable, (double)most, true, &number));
  *value = (int64_t)number;
  return TESS_OK;
}
