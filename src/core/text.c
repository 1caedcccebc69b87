/* Text for messages and terminals. */
#include "core/text.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "core/status.h"

/* U+0080 to U+009F, which terminals obey as they do ESC sequences, are C2 80 to C2 9F. */
static bool starts_c1(const unsigned char *at) {
  return at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f;
}

const char *tess_escape(char *escaped, size_t capacity, const char *text) {
  if (!escaped || capacity == 0) return "";
  if (!text) text = "";
  const size_t reserve = sizeof "\\xNN...";
  size_t length = 0;
  bool inside_c1 = false;
  for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
    if (length + reserve > capacity) {
      snprintf(escaped + length, capacity - length, "%s", "...");
      return escaped;
    }
    const bool control = inside_c1 || *at < 0x20 || *at == 0x7f || starts_c1(at);
    inside_c1 = starts_c1(at);
    if (control) {
      length += (size_t)snprintf(escaped + length, capacity - length, "\\x%02x", *at);
    } else {
      escaped[length++] = (char)*at;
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
