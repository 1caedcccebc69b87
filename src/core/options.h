/* Structs that begin with their own size, and the TESSERA_* variables behind them. */
#ifndef TESS_CORE_OPTIONS_H
#define TESS_CORE_OPTIONS_H

#include <tessera/core.h>

/* Copies a caller's options, of any release, into this release's struct. NULL gives all zeros.
 * Fields that this release does not know must be zero. */
tess_status tess_options_read(void *options, size_t size, const void *given, const char *type);
#define TESS_READ_OPTIONS(type, options, given) \
  tess_options_read((options), sizeof(type), (given), #type)

/* Fills as much of a caller's struct as its size has room for. */
tess_status tess_options_write(void *given, const void *values, size_t size, const char *type);
#define TESS_WRITE_OPTIONS(type, given, values) \
  tess_options_write((given), (values), sizeof(type), #type)

/* `given`, else the variable's text, else NULL. */
const char *tess_setting_text(const char *variable, const char *given);

/* The index in `choices`, a list that NULL ends, of `given`, else of the variable, else 0. */
tess_status tess_setting_choice(const char *variable, const char *given, const char *const *choices,
                                int *index);

/* Where `*value` is zero, it takes the variable's. Either must lie in [0, most]. */
tess_status tess_setting_real(const char *variable, double most, double *value);
tess_status tess_setting_integer(const char *variable, int64_t most, int64_t *value);

#endif
