/* Fuzzes the reader of safetensors. An input lacks the first 8 bytes: its header ends at its first
 * NUL, so that a header that grows or shrinks still reaches the parser. It is also tried as it is.
 */
#include "fuzz/sound_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const uint64_t length = strnlen((const char *)data, size);
  TESS_AUTO_FREE uint8_t *framed = TESS_NEW(uint8_t, (int64_t)(sizeof length + size));
  memcpy(framed, &length, sizeof length);
  memcpy(framed + sizeof length, data, size);
  const tess_file_options options = {.format = "safetensors"};
  require_sound_file(framed, sizeof length + size, options, "safetensors");
  require_sound_file(data, size, options, "safetensors");
  return 0;
}
