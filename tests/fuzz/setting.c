/* Fuzzes the readers of a TESSERA_* variable, and the escaping of users' text in messages. */
#include "core/memory.h"
#include "core/options.h"
#include "fuzz/target.h"
#include "io/manifest/json.h"

#define VARIABLE "TESSERA_FUZZED"

/* Jansson says what is UTF-8. */
static void try_escaping(const char *text, int64_t capacity) {
  TESS_AUTO_FREE char *escaped = TESS_NEW(char, capacity);
  tess_escape(escaped, capacity, text);
  FUZZ_REQUIRE(tess_json_is_text(escaped));
  for (const unsigned char *at = (const unsigned char *)escaped; *at; at++) {
    FUZZ_REQUIRE(!iscntrl(*at) && !(at[0] == 0xc2 && at[1] < 0xa0));
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TESS_AUTO_FREE char *text = strndup((const char *)data, size);
  try_escaping(text, 1 + (int64_t)size / 2);
  try_escaping(text, 4 * (int64_t)size + 16);

  /* Unlike setenv, this keeps no copy of each value. */
  TESS_AUTO_FREE char *assignment = tess_format(VARIABLE "=%s", text);
  FUZZ_REQUIRE(putenv(assignment) == 0);
  const int64_t most = INT64_C(1) << 40;
  double real = 0;
  int64_t integer = 0;
  int choice;
  const bool is_real = tess_setting_real(VARIABLE, (double)most, &real) == TESS_OK;
  FUZZ_REQUIRE(!is_real || (0 <= real && real <= (double)most));
  if (tess_setting_integer(VARIABLE, most, &integer) == TESS_OK) {
    FUZZ_REQUIRE(is_real && (double)integer == real);
  } else {
    require_plain_refusal(VARIABLE);
  }
  if (tess_setting_choice(VARIABLE, NULL, (const char *[]){"auto", "cpu", NULL}, &choice) ==
      TESS_OK) {
    FUZZ_REQUIRE(choice == (strcmp(text, "cpu") == 0));
  }
  unsetenv(VARIABLE);
  return 0;
}
