/* Text for messages and terminals. */
#ifndef TESS_CORE_TEXT_H
#define TESS_CORE_TEXT_H

#include <tessera/core.h>

/* A line on standard error, escaped, that begins "tessera: ". */
void tess_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
