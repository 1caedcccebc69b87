/* Fuzzes the parsers of `tessera show --slice`, whose slice must lie within the array, and of
 * `tessera plan --shape`. */
#include <string.h>

#include "cli/slice.h"
#include "core/memory.h"
#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TESS_AUTO_FREE char *text = strndup((const char *)data, size);
  tess_shape shape;
  if (cli_parse_shape(text, &shape) == TESS_OK) {
    int64_t separators = 0;
    for (const char *at = text; *at; at++) separators += *at == 'x' || *at == ',';
    FUZZ_REQUIRE(shape.ndim == (strcmp(text, "scalar") == 0 ? 0 : separators + 1));
    for (int axis = 0; axis < shape.ndim; axis++) FUZZ_REQUIRE(shape.dims[axis] >= 0);
  } else {
    require_plain_refusal("--shape");
  }

  const int64_t dims[TESS_MAX_DIMS] = {7, 1, 300, 2, 5, 3, 1, 11};
  for (int ndim = 2; ndim <= TESS_MAX_DIMS; ndim++) {
    int axes[2];
    int64_t origin[TESS_MAX_DIMS] = {0};
    if (cli_parse_slice(text, tess_shape_of(ndim, dims), axes, origin) != TESS_OK) continue;
    FUZZ_REQUIRE(0 <= axes[0] && axes[0] < axes[1] && axes[1] < ndim);
    FUZZ_REQUIRE(origin[axes[0]] == 0 && origin[axes[1]] == 0);
    for (int axis = 0; axis < ndim; axis++) {
      FUZZ_REQUIRE(0 <= origin[axis] && origin[axis] < dims[axis]);
    }
  }
  return 0;
}
