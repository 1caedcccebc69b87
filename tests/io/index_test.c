/* An index whose checksum holds may still be nonsense. */
#include "io/manifest/index.h"

#include <string.h>

#include "core/memory.h"
#include "harness/check.h"

static tess_status decode_entries(const char *entries) {
  TESS_AUTO_FREE char *text = tess_format(
      "{\"layout\":\"owner\",\"ranks\":1,\"channel_lines\":[1],\"shardings\":[\"s\"],"
      "\"later\":null,\"entries\":[%s]}",
      entries);
  for (char *at = strchr(text, '\''); at; at = strchr(at, '\'')) *at = '"';
  tess_manifest manifest = {0};
  const tess_status status = tess_index_decode(text, (int64_t)strlen(text), &manifest);
  tess_manifest_clear(&manifest);
  return status;
}

#define ARRAY(rest) "{'name':'w','kind':'array','dtype':'f64'," rest "}"

TEST(keys_of_a_later_release_are_passed_over) {
  assert_ok(decode_entries(ARRAY("'shape':[2,0],'sharding':0,'later':1")));
}

TEST(words_of_a_later_release_are_not_taken_for_damage) {
  const char *const cases[][2] = {{"{'name':'w','kind':'tree','dtype':'u8','shape':[]}", "tree"},
                                  {"{'name':'w','kind':'array','dtype':'c32','shape':[]}", "c32"}};
  for (int i = 0; i < TESS_COUNT(cases); i++) {
    assert_int_equal(decode_entries(cases[i][0]), TESS_ERROR_UNSUPPORTED);
    assert_refused(true, cases[i][1]);
  }
}

TEST(malformed_entries_are_refused_with_the_cause) {
  const char *const cases[][2] = {
      {"1", "malformed"},
      {ARRAY("'sharding':0"), "shape"},
      {ARRAY("'shape':[-1]"), "a count"},
      {ARRAY("'shape':[1.5]"), "a count"},
      {ARRAY("'shape':[1,1,1,1,1,1,1,1,1]"), "too long"},
      {ARRAY("'shape':[99999999999999999999]"), "too big"},
      {ARRAY("'shape':[4294967296,4294967296]"), "4294967296"},
      {ARRAY("'shape':[1125899906842624]"), "1 PiB"},
      {ARRAY("'shape':[],'sharding':1"), "sharding"},
      {ARRAY("'shape':[2],'bytes':true"), "bytes are not"},
      {ARRAY("'shape':[],'sharding':-2"), "sharding"},
      {ARRAY("'shape':[]") "," ARRAY("'shape':[]"), "twice"},
      {"{'name':'w','kind':'string','dtype':'u8','shape':[0]}", "string"},
      {"{'name':'w\\u0000x','kind':'array','dtype':'u8','shape':[]}", "malformed"}};
  for (int i = 0; i < TESS_COUNT(cases); i++) {
    assert_refused(decode_entries(cases[i][0]) != TESS_OK, cases[i][1]);
  }
}

TEST(deep_nesting_is_refused) {
  TESS_AUTO_FREE char *brackets = TESS_NEW(char, 100001);
  memset(brackets, '[', 100000);
  assert_refused(decode_entries(brackets) != TESS_OK, "depth");
}

UNIT_MAIN
