/* Reads the words, numbers and marks of meshes, specs and shardings. Spaces between them are free.
 */
#ifndef TESS_SHARD_SCANNER_H
#define TESS_SHARD_SCANNER_H

#include <tessera/core.h>

typedef struct tess_scanner {
  const char *text, *at;
} tess_scanner;

/* Each takes the mark, or the whole word, if it comes next. */
bool tess_scan_mark(tess_scanner *scanner, char mark);
bool tess_scan_keyword(tess_scanner *scanner, const char *keyword);

/* Whether a mark comes next, which may be '\0' for the end. */
bool tess_scan_sees(tess_scanner *scanner, char mark);

/* These fail unless what they read comes next. `what` names it for the message. */
tess_status tess_scan_expect(tess_scanner *scanner, char mark, const char *what);
tess_status tess_scan_number(tess_scanner *scanner, const char *what, int64_t *number);
tess_status tess_scan_name(tess_scanner *scanner, const char *what, char *name, size_t capacity);

/* Fails with what was expected, and what stands there instead. */
tess_status tess_scan_unexpected(tess_scanner *scanner, const char *what);

/* Puts `noun "the text": ` in front of the current failure. */
tess_status tess_scan_blame(const tess_scanner *scanner, const char *noun);

#endif
