/* Fuzzes the readers of bincode, from a file and from memory. The first two bytes of an input give
 * the dtype and the number of axes. */
#include "fuzz/sound_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (size < 2) return 0;
  const tess_file_options options = {.format = "bincode",
                                     .dtype = data[0] % (TESS_F64 + 2),
                                     .ndim = data[1] % (TESS_MAX_DIMS + 2)};
  require_sound_file(data + 2, size - 2, options, "bincode");

  const tess_scope scope = tess_scope_open(ctx);
  tess_array *array = tess_from_bincode(ctx, options.dtype, (int)options.ndim, data + 2, size - 2,
                                        tess_sharding_replicated(ctx));
  if (array) {
    size_t bytes = 0;
    FUZZ_REQUIRE(tess_to_bincode(array, NULL, 0, &bytes) == TESS_OK);
    TESS_AUTO_FREE char *encoded = TESS_NEW(char, (int64_t)bytes);
    TESS_AUTO_FREE char *copied = TESS_NEW(char, (int64_t)bytes + 1);
    FUZZ_REQUIRE(tess_to_bincode(array, encoded, bytes, &bytes) == TESS_OK);
    FILE *copy = fopen(path_of("copy").text, "rb");
    FUZZ_REQUIRE(copy && fread(copied, 1, bytes + 1, copy) == bytes && fclose(copy) == 0);
    FUZZ_REQUIRE(memcmp(encoded, copied, bytes) == 0);
  }
  tess_scope_close(scope);
  return 0;
}
