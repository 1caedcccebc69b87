/* Recognising text whose characters are wider than a byte, so that it can be refused by name. */
#include "train/text_encoding.h"

#include <stdbool.h>
#include <stddef.h>

enum { BOM = 0xfeff, LAST_CHARACTER = 0x10ffff };

/* Without a BOM, text has no control characters but white space, and at least one character in 16
 * is ASCII. A stray NUL in UTF-8 does not make that many. */
static bool is_text_of_width(const unsigned char *bytes, int64_t count, int width,
                             bool big_endian) {
  const int64_t characters = count / width;
  int64_t ascii = 0;
  for (int64_t i = 0; i < characters; i++) {
    uint32_t character = 0;
    for (int b = 0; b < width; b++) {
      character = character << 8 | bytes[i * width + (big_endian ? b : width - 1 - b)];
    }
    if (i == 0 && character == BOM) return true;
    const bool is_control = character < ' ' && (character < '\t' || character > '\r');
    if (is_control || character > LAST_CHARACTER) return false;
    ascii += character < 0x80;
  }
  return ascii > 1 && 16 * ascii >= characters;
}

/* UTF-32 comes first, since its little-endian BOM begins with UTF-16's. */
const char *tess_wide_encoding(const unsigned char *bytes, int64_t count) {
  for (int width = 4; width >= 2; width -= 2) {
    if (is_text_of_width(bytes, count, width, false) ||
        is_text_of_width(bytes, count, width, true)) {
      return width == 4 ? "UTF-32" : "UTF-16";
    }
  }
  return NULL;
}
