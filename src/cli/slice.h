/* The values of --shape, such as "8192x8192" or "scalar", and of --slice, such as "5,:,:". */
#ifndef TESS_CLI_SLICE_H
#define TESS_CLI_SLICE_H

#include <tessera/core.h>

tess_status cli_parse_shape(const char *text, tess_shape *shape);

/* Gives the two axes that are marked ":", and in `origin` the index along each of the others. */
tess_status cli_parse_slice(const char *slice, tess_shape shape, int axes[2], int64_t *origin);

#endif
