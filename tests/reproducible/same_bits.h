/* Comparing arrays, of any two contexts, bit for bit. */
#ifndef TESS_TESTS_REPRODUCIBLE_SAME_BITS_H
#define TESS_TESTS_REPRODUCIBLE_SAME_BITS_H

#include <stdlib.h>
#include <string.h>

#include "harness/suite.h"

static inline bool same_bits(tess_array *a, tess_array *b) {
  assert_made(a);
  assert_made(b);
  const size_t bytes =
      (size_t)(tess_shape_count(tess_array_shape(a)) * tess_dtype_size(tess_array_dtype(a)));
  char *both = malloc(2 * bytes + 1);
  assert_ok(tess_to_host(a, both, bytes));
  assert_ok(tess_to_host(b, both + bytes, bytes));
  const bool same = memcmp(both, both + bytes, bytes) == 0;
  free(both);
  return same;
}

#endif
