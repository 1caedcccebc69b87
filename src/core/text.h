/* Text for messages and terminals. */
#ifndef TESS_CORE_TEXT_H
#define TESS_CORE_TEXT_H

#include <stddef.h>

/* Copies `text` with control characters, C1 included, written as \xNN. What does not fit in
 * `capacity` (at least 8) ends in "...". */
void tess_escape(char *escaped, size_t capacity, const char *text);

/* A line on standard error, escaped, that begins "tessera: ". */
void tess_warn(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
