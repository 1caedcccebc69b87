/* Text for messages and terminals. */
#include "core/text.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "core/status.h"

/* The bytes of the printable UTF-8 character at `at`, or 0. Terminals obey U+0080 to U+009F, and
 * some the bare bytes 80 to 9F, as they do ESC sequences. */
static size_t printable_bytes(const unsigned char *at) {
  if (at[0] < 0x80) return at[0] >= 0x20 && at[0] != 0x7f;
  if (at[0] < 0xc2 || at[0] > 0xf4) return 0;
  const size_t bytes = 2 + (at[0] >= 0xe0) + (at[0] >= 0xf0);
  uint32_t code = at[0] & 0x7fU >> bytes;
  for (size_t i = 1; i < bytes; i++) {
    if ((at[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (at[i] & 0x3f);
  }
  static const uint32_t least[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= least[bytes] && code <= 0x10ffff && !surrogate ? bytes : 0;
}

const char *tess_escape(char *escaped, size_t capacity, const char *text) {
  if (!escaped || capacity == 0) return "";
  if (!text) text = "";
  const size_t reserve = sizeof "\\xNN...";
  size_t length = 0;
  for (const unsigned char *at = (const unsigned char *)text; *at;) {
    if (length + reserve > capacity) {
      snprintf(escaped + length, capacity - length, "%s", "...");
      return escaped;
    }
    const size_t bytes = printable_bytes(at);
    if (bytes == 0) {
      length += (size_t)snprintf(escaped + length, capacity - length, "\\x%02x", *at++);
    } else {
      memcpy(escaped + length, at, bytes);
      length += bytes;
      at += bytes;
    }
  }
  escaped[length] = '\0';
  return escaped;
}

void tess_warn(const char *format, ...) {
  char raw[TESS_MESSAGE_BYTES];
  char escaped[TESS_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(raw, sizeof raw, format, arguments);
  va_end(arguments);
  tess_escape(escaped, sizeof escaped, raw);
  fprintf(stderr, "tessera: %s\n", escaped);
}
