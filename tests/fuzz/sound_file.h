/* What must hold of any file: it is refused in a plain sentence, or else each entry reads the same
 * in pieces as it does whole, and survives being written again. */
#ifndef TESS_TESTS_FUZZ_SOUND_FILE_H
#define TESS_TESTS_FUZZ_SOUND_FILE_H

#include <string.h>

#include "core/memory.h"
#include "fuzz/one_rank.h"
#include "fuzz/scratch.h"

/* False if the entry is refused. */
static bool survives_a_copy(tess_file *file, int64_t index, const tess_file_options *copy_options) {
  tess_file_entry entry = {.size = sizeof entry};
  FUZZ_REQUIRE(tess_file_read_entry(file, index, &entry) == TESS_OK);
  const int64_t count = *entry.obstacle ? 0 : tess_shape_count(entry.shape);
  TESS_AUTO_FREE char *whole = TESS_NEW(char, entry.bytes);
  if (tess_file_read(file, index, 0, count, whole) != TESS_OK) return false;

  TESS_AUTO_FREE char *again = TESS_NEW(char, entry.bytes);
  const int64_t cut = count / 3;
  char *rest = again + cut * tess_dtype_size(entry.dtype);
  FUZZ_REQUIRE(tess_file_read(file, index, cut, count - cut, rest) == TESS_OK);
  FUZZ_REQUIRE(tess_file_read(file, index, 0, cut, again) == TESS_OK);
  FUZZ_REQUIRE(memcmp(whole, again, entry.bytes) == 0);

  const tess_save_options *saving = TESS_OPTIONS(tess_save_options, .format = copy_options->format,
                                                 .names = (const char *[]){entry.name, NULL});
  /* The name may also be that of a group, which has an entry that cannot be read. */
  if (tess_file_save(file, path_of("copy").text, saving) == TESS_ERROR_UNSUPPORTED) return false;
  tess_file *copy = tess_file_open(ctx, path_of("copy").text, copy_options);
  FUZZ_REQUIRE(tess_file_read(copy, tess_file_find(copy, entry.name), 0, count, again) == TESS_OK);
  FUZZ_REQUIRE(memcmp(whole, again, entry.bytes) == 0);
  return true;
}

static void require_sound_file(const uint8_t *data, size_t size, tess_file_options options,
                               const char *copy_format) {
  write_scratch("input", data, size);
  const tess_scope scope = open_scope();
  options.size = sizeof options;
  tess_file *file = tess_file_open(ctx, path_of("input").text, &options);
  tess_file_report report = {.size = sizeof report};
  if (tess_file_read_report(file, &report) != TESS_OK) require_plain_refusal(path_of("input").text);
  options.format = copy_format;
  for (int64_t i = 0; i < report.tensors; i++) {
    if (!survives_a_copy(file, i, &options)) require_plain_refusal(path_of("input").text);
  }
  tess_scope_close(scope);
}

#endif
