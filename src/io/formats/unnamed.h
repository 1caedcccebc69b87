/* What the formats that hold one array, without a name, have in common. */
#ifndef TESS_IO_FORMATS_UNNAMED_H
#define TESS_IO_FORMATS_UNNAMED_H

#include <inttypes.h>

#include "io/formats/format.h"

#define TESS_UNNAMED "array"

static inline tess_status tess_unnamed_check(const tess_manifest *manifest, const char *format) {
  if (manifest->count == 1) return TESS_OK;
  return tess_fail(TESS_ERROR_UNSUPPORTED, "%s holds one array, not %" PRId64 ": pick one", format,
                   manifest->count);
}

/* Takes over `head`, which the array follows. */
static inline tess_file_layout tess_unnamed_layout(char *head, int64_t head_bytes,
                                                   int64_t data_bytes) {
  return (tess_file_layout){head, head_bytes, tess_duplicate(&head_bytes, 1, sizeof head_bytes),
                            head_bytes + data_bytes};
}

#endif
