/* What the first bytes of a file without a header say of its contents. */
#ifndef TESS_TRAIN_TEXT_ENCODING_H
#define TESS_TRAIN_TEXT_ENCODING_H

#include <stdint.h>

/* "UTF-16" or "UTF-32" for such text, in either byte order and with or without a BOM; else NULL. */
const char *tess_wide_encoding(const unsigned char *bytes, int64_t count);

#endif
