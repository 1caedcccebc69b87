/* Passing a failure up to main, which prints it. */
#ifndef GPT_TRY_H
#define GPT_TRY_H

#include <tessera/tessera.h>

#define TRY(call)                       \
  do {                                  \
    const tess_status tried = (call);   \
    if (tried != TESS_OK) return tried; \
  } while (0)

static inline tess_status made(const void *handle) { return handle ? TESS_OK : tess_last_status(); }

#endif
