/* cmocka, with the assertions and the seeded random numbers that all tests share. */
#ifndef TESS_TESTS_CHECK_H
#define TESS_TESTS_CHECK_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <tessera/core.h>

/* TEST(an_empty_tile_adds_nothing) { ... } registers itself. Tests run in the file's order. */
#define TEST(name)                                                                  \
  static void name(void);                                                           \
  static void name##_run(void **state) {                                            \
    (void)state;                                                                    \
    name();                                                                         \
  }                                                                                 \
  __attribute__((constructor(1000 + __LINE__))) static void name##_register(void) { \
    register_test(#name, name##_run);                                               \
  }                                                                                 \
  static void name(void)

#define COUNT(list) ((int)(sizeof(list) / sizeof *(list)))

void register_test(const char *name, CMUnitTestFunction function);

/* Runs the registered tests, each between `before` and `after` (or NULL), and gives main's status.
 * argv[1], if there is one, is a pattern that picks tests by name. */
int run_tests_between(int argc, char **argv, CMFixtureFunction before, CMFixtureFunction after);

/* The main of a program that needs no context. */
#define UNIT_MAIN \
  int main(int argc, char **argv) { return run_tests_between(argc, argv, NULL, NULL); }

__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line,
                                                             const char *format, ...);

#define CHECK(condition, ...) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, __VA_ARGS__))
#define assert_ok(call) CHECK((call) == TESS_OK, "%s: %s", #call, tess_last_error())
#define assert_made(handle) CHECK((handle) != NULL, "%s: %s", #handle, tess_last_error())

/* `failed` holds, and the message has `words` in it. */
#define assert_refused(failed, words) check_refused((failed), (words), __FILE__, __LINE__)
void check_refused(bool failed, const char *words, const char *file, int line);

/* Within tolerance * max(1, |expected|). NaN matches NaN alone, and an infinity itself. */
bool is_close(double actual, double expected, double tolerance);
#define assert_close(actual, expected, tolerance) \
  check_close((actual), (expected), (tolerance), __FILE__, __LINE__)
void check_close(double actual, double expected, double tolerance, const char *file, int line);

/* The same seed draws the same numbers on every rank. */
uint64_t draw_bits(uint64_t *seed);
int64_t draw_below(uint64_t *seed, int64_t bound);
double draw_between(uint64_t *seed, double least, double most);

#endif
