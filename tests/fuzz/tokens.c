/* Fuzzes the readers of tokens and masks. The first byte of an input gives the dtype of a file that
 * has no header. The rest is the file, which is also tried as its own mask. */
#include "fuzz/one_rank.h"
#include "fuzz/scratch.h"
#include "train/token_file.h"

/* A sanitizer does not see a read past the end of a mapped file. */
static void require_within(const tess_token_file *file) {
  const int64_t offset = file->tokens - (const unsigned char *)file->mapping;
  FUZZ_REQUIRE(offset >= 0 && file->count >= 0 && file->rows >= 1 && file->count % file->rows == 0);
  FUZZ_REQUIRE(offset + file->count * tess_dtype_size(file->dtype) <= file->bytes);
}

static void try_mask(const tess_token_file *file) {
  tess_token_file mask = {0};
  if (tess_token_file_open_mask(ctx, file->path, file, &mask) == TESS_OK) {
    require_within(&mask);
    FUZZ_REQUIRE(mask.count == file->count && tess_token_file_fingerprint(file, &mask) > 0);
  } else {
    require_plain_refusal(file->path);
  }
  tess_token_file_close(&mask);
}

static void read_tokens(const tess_token_file *file) {
  enum { VOCABULARY = 50257 };
  TESS_AUTO_FREE int32_t *tokens = TESS_NEW(int32_t, file->count);
  if (tess_token_file_read(file, 0, file->count, VOCABULARY, tokens) != TESS_OK) {
    require_plain_refusal("outside the vocabulary");
  }
  for (int64_t i = 0; i < file->count; i++) FUZZ_REQUIRE(0 <= tokens[i] && tokens[i] < VOCABULARY);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 1) return 0;
  const tess_dtype dtype = data[0] % (TESS_U64 + 1);
  write_scratch("input", data + 1, size - 1);
  const tess_scope scope = open_scope();
  tess_token_file file = {0};
  if (tess_token_file_open(ctx, path_of("input").text, dtype, &file) == TESS_OK) {
    require_within(&file);
    read_tokens(&file);
    try_mask(&file);
  } else {
    require_plain_refusal(dtype == TESS_BOOL ? "bool" : path_of("input").text);
  }
  tess_token_file_close(&file);
  tess_scope_close(scope);
  return 0;
}
