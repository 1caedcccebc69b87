/* Fuzzes the reader of a safetensors index, beside one sound file that is called "shard". */
#include "fuzz/sound_file.h"

static const char shard[] =
    "\x6a\0\0\0\0\0\0\0"
    "{\"a\":{\"dtype\":\"U8\",\"shape\":[3],\"data_offsets\":[0,3]},"
    "\"b\":{\"dtype\":\"F4\",\"shape\":[2],\"data_offsets\":[3,4]}} 1234";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!ctx) {
    const tess_scope scope = open_scope();
    write_scratch("shard", shard, sizeof shard - 1);
    FUZZ_REQUIRE(tess_file_open(ctx, path_of("shard").text, NULL) != NULL);
    tess_scope_close(scope);
  }
  require_sound_file(data, size, (tess_file_options){.format = "safetensors-index"}, "safetensors");
  return 0;
}
