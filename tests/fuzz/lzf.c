/* Fuzzes the LZF filter: it writes just as many bytes as it has measured. */
#include "io/formats/lzf.h"

#include "core/memory.h"
#include "fuzz/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const size_t length = tess_lzf_expand(data, size, NULL);
  TESS_AUTO_FREE uint8_t *plain = TESS_NEW(uint8_t, (int64_t)length);
  FUZZ_REQUIRE(length == 0 || tess_lzf_expand(data, size, plain) == length);
  return 0;
}
