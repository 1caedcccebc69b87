/* What a fuzz target defines. It returns 0, and aborts if a property does not hold. */
#ifndef TESS_TESTS_FUZZ_TARGET_H
#define TESS_TESTS_FUZZ_TARGET_H

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/core.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define FUZZ_REQUIRE(condition)                                                             \
  ((condition) ? (void)0                                                                    \
               : (fprintf(stderr, "%s:%d: %s fails (last error: %s)\n", __FILE__, __LINE__, \
                          #condition, tess_last_error()),                                   \
                  abort()))

/* The last error names what was refused, and is safe to print on a terminal. */
static inline void require_plain_refusal(const char *subject) {
  FUZZ_REQUIRE(strstr(tess_last_error(), subject) != NULL);
  for (const char *at = tess_last_error(); *at; at++) FUZZ_REQUIRE(!iscntrl((unsigned char)*at));
}

#endif
