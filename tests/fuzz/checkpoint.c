/* Fuzzes the reader of a checkpoint's head. The edits change the words of its header, and one more
 * word, which is the number of bytes to cut from the file's end. */
#include "fuzz/forged_checkpoint.h"
#include "fuzz/one_rank.h"
#include "fuzz/scratch.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  AUTO_FORGED forged = {0};
  if (!forge(data, size, &forged)) return 0;
  uint64_t words[HEADER_WORDS + 1] = {0};
  memcpy(words, forged.header, sizeof forged.header);
  apply_edits(&forged, words, TESS_COUNT(words));
  memcpy(forged.header, words, sizeof forged.header);
  seal_forged(&forged);
  const uint64_t cut = words[HEADER_WORDS] % (uint64_t)forged.file_bytes;
  write_scratch("input", forged.bytes, forged.file_bytes - cut);

  const tess_scope scope = open_scope();
  for (int salvage = 0; salvage < 2; salvage++) {
    tess_file *file =
        tess_file_open(ctx, path_of("input").text,
                       TESS_OPTIONS(tess_file_options, .format = "checkpoint", .salvage = salvage));
    const bool is_whole = reads_whole(file);
    const bool is_sound = tess_file_verify(file, NULL, NULL) == TESS_OK;
    if (!is_sound) require_plain_refusal(path_of("input").text);
    FUZZ_REQUIRE(is_sound ? is_whole && cut == 0 : !is_unedited(&forged));
  }
  tess_scope_close(scope);
  return 0;
}
