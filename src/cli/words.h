/* Names, shapes and values from a file, as text for a terminal and as JSON. */
#ifndef TESS_CLI_WORDS_H
#define TESS_CLI_WORDS_H

#include <complex.h>

#include "command.h"

/* For a "%s" within one expression: cli_text(name).text. */
typedef struct cli_words {
  char text[4 * TESS_MAX_NAME_BYTES + 16];
} cli_words;

/* With control characters escaped. */
cli_words cli_text(const char *text);
/* "[5, 10]" */
cli_words cli_shape_text(tess_shape shape);
/* "f32 [5, 10]", "string", or "unreadable" */
cli_words cli_type_text(const tess_file_entry *entry);

/* Text that is not UTF-8 is escaped as for a terminal. */
json_t *cli_json_text(const char *text);
json_t *cli_json_shape(tess_shape shape);
json_t *cli_json_integers(const int64_t *values, int64_t count);

/* The index, along each axis, of a row-major position. */
tess_shape cli_index_of(tess_shape shape, int64_t position);

bool cli_is_complex(tess_dtype dtype);

/* One of a list of values. It is exact for every dtype: a long double holds any 64-bit integer. */
typedef long double complex cli_number;
cli_number cli_value(tess_dtype dtype, const void *values, int64_t position);

/* Enough digits to tell it from its neighbours in the dtype; or nan, inf, -inf, true or false.
 * A complex number is written as in Python: 1.5-2j. */
typedef struct cli_value_words {
  char text[64];
} cli_value_words;
cli_value_words cli_value_text(tess_dtype dtype, cli_number value);

#endif
