/* The scanner. It takes ASCII alone, whatever the locale. */
#include "shard/scanner.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "core/status.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

static void skip_spaces(tess_scanner *scanner) { scanner->at += strspn(scanner->at, " \t\r\n"); }

static size_t word_length(tess_scanner *scanner) {
  skip_spaces(scanner);
  return strspn(scanner->at, LETTERS DIGITS);
}

/* How many bytes of `text` to quote: at most `most`, and no part of a UTF-8 character. */
static int quoted_length(const char *text, size_t most) {
  size_t length = strnlen(text, most);
  while (length > 0 && (text[length] & 0xc0) == 0x80) length--;
  return (int)length;
}

bool tess_scan_sees(tess_scanner *scanner, char mark) {
  skip_spaces(scanner);
  return *scanner->at == mark;
}

bool tess_scan_mark(tess_scanner *scanner, char mark) {
  if (!tess_scan_sees(scanner, mark)) return false;
  if (mark != '\0') scanner->at++;
  return true;
}

bool tess_scan_keyword(tess_scanner *scanner, const char *keyword) {
  const size_t length = word_length(scanner);
  if (length != strlen(keyword) || strncmp(scanner->at, keyword, length) != 0) return false;
  scanner->at += length;
  return true;
}

tess_status tess_scan_unexpected(tess_scanner *scanner, const char *what) {
  enum { SHOWN = 40 };
  if (tess_scan_sees(scanner, '\0')) {
    return tess_fail(TESS_ERROR_ARGUMENT, "expected %s, but the text ends", what);
  }
  const size_t word = word_length(scanner);
  return tess_fail(TESS_ERROR_ARGUMENT, "expected %s, but found \"%.*s\" at character %td", what,
                   quoted_length(scanner->at, word > 0 && word < SHOWN ? word : SHOWN), scanner->at,
                   scanner->at - scanner->text + 1);
}

tess_status tess_scan_expect(tess_scanner *scanner, char mark, const char *what) {
  return tess_scan_mark(scanner, mark) ? TESS_OK : tess_scan_unexpected(scanner, what);
}

tess_status tess_scan_number(tess_scanner *scanner, const char *what, int64_t *number) {
  const size_t length = word_length(scanner);
  *number = 0;
  if (length == 0 || strspn(scanner->at, DIGITS) != length) {
    return tess_scan_unexpected(scanner, what);
  }
  errno = 0;
  *number = strtoll(scanner->at, NULL, 10);
  if (errno == ERANGE) return tess_scan_unexpected(scanner, "a number that fits 63 bits");
  scanner->at += length;
  return TESS_OK;
}

tess_status tess_scan_name(tess_scanner *scanner, const char *what, char *name, size_t capacity) {
  const size_t length = word_length(scanner);
  if (strspn(scanner->at, LETTERS) == 0) return tess_scan_unexpected(scanner, what);
  if (length >= capacity) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the name \"%.*s...\" is longer than %zu characters",
                     (int)capacity, scanner->at, capacity - 1);
  }
  memcpy(name, scanner->at, length);
  name[length] = '\0';
  scanner->at += length;
  return TESS_OK;
}

tess_status tess_scan_blame(const tess_scanner *scanner, const char *noun) {
  enum { SHOWN = 200 };
  const int length = quoted_length(scanner->text, SHOWN);
  return tess_fail_within("%s \"%.*s%s\"", noun, length, scanner->text,
                          scanner->text[length] ? "..." : "");
}
