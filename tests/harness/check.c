/* The assertions and the seeded random numbers that all tests share. */
#include "harness/check.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_TESTS = 512 };
static struct CMUnitTest registered[MOST_TESTS];
static size_t registered_count;

void register_test(const char *name, CMUnitTestFunction function) {
  if (registered_count == MOST_TESTS) abort();
  registered[registered_count++] = (struct CMUnitTest){.name = name, .test_func = function};
}

int run_tests_between(int argc, char **argv, CMFixtureFunction before, CMFixtureFunction after) {
  size_t count = 0;
  for (size_t i = 0; i < registered_count; i++) {
    if (argc > 1 && fnmatch(argv[1], registered[i].name, 0) != 0) continue;
    registered[count] = registered[i];
    registered[count].setup_func = before;
    registered[count++].teardown_func = after;
  }
  return count == 0 || _cmocka_run_group_tests(argv[0], registered, count, NULL, NULL) != 0;
}

void fail_at(const char *file, int line, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fprintf(stderr, "%s:%d: ", file, line);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  _fail(file, line);
  abort();
}

void check_refused(bool failed, const char *words, const char *file, int line) {
  if (!failed) fail_at(file, line, "the call succeeded; expected \"%s\"", words);
  if (strstr(tess_last_error(), words)) return;
  fail_at(file, line, "expected \"%s\" in \"%s\"", words, tess_last_error());
}

bool is_close(double actual, double expected, double tolerance) {
  if (isnan(expected)) return isnan(actual);
  if (isinf(expected)) return actual == expected;
  return fabs(actual - expected) <= tolerance * fmax(1, fabs(expected));
}

void check_close(double actual, double expected, double tolerance, const char *file, int line) {
  if (is_close(actual, expected, tolerance)) return;
  fail_at(file, line, "%.17g is not within %g of %.17g", actual, tolerance, expected);
}

/* SplitMix64. */
uint64_t draw_bits(uint64_t *seed) {
  uint64_t bits = *seed += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
  return bits ^ bits >> 31;
}

int64_t draw_below(uint64_t *seed, int64_t bound) {
  return (int64_t)(draw_bits(seed) % (uint64_t)bound);
}

double draw_between(uint64_t *seed, double least, double most) {
  return least + (most - least) * ldexp((double)(draw_bits(seed) >> 11), -53);
}
