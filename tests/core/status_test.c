/* Messages, option structs and settings. */
#include "core/status.h"

#include <stdlib.h>

#include "core/options.h"
#include "harness/check.h"

TEST(control_characters_never_reach_a_message) {
  tess_fail(TESS_ERROR_IO, "no file %s", "a\x1b[2J\n\xc2\x9b é");
  assert_string_equal(tess_last_error(), "no file a\\x1b[2J\\x0a\\xc2\\x9b é");
}

TEST(a_null_argument_keeps_the_earlier_failure) {
  tess_fail(TESS_ERROR_DAMAGED, "the cause");
  assert_int_equal(tess_passed_null(), TESS_ERROR_DAMAGED);
  assert_int_equal(tess_fail_within("step %d", 3), TESS_ERROR_DAMAGED);
  assert_string_equal(tess_last_error(), "step 3: the cause");
}

TEST(options_of_other_releases_are_read_or_refused) {
  typedef struct {
    size_t size;
    int64_t first, second;
  } present;
  int64_t given[] = {16, 7, 8, 0};
  present read;
  assert_ok(TESS_READ_OPTIONS(present, &read, given));
  assert_true(read.first == 7 && read.second == 0);
  given[0] = 32;
  assert_ok(TESS_READ_OPTIONS(present, &read, given));
  assert_true(read.second == 8);
  given[3] = 1;
  assert_refused(TESS_READ_OPTIONS(present, &read, given), "sets a field");
  given[0] = 0;
  assert_refused(TESS_READ_OPTIONS(present, &read, given), "set it to sizeof(present)");
}

TEST(a_bad_setting_is_never_a_silent_default) {
  int index;
  int64_t number = 0;
  setenv("TESSERA_EXAMPLE", "4x", 1);
  assert_refused(tess_setting_integer("TESSERA_EXAMPLE", 9, &number), "is \"4x\", not a whole");
  const char *const choices[] = {"auto", "cpu", NULL};
  assert_refused(tess_setting_choice("TESSERA_EXAMPLE", NULL, choices, &index), "one of auto, cpu");
  assert_ok(tess_setting_choice("TESSERA_EXAMPLE", "cpu", choices, &index));
  assert_int_equal(index, 1);
}
