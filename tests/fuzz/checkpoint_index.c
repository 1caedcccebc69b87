/* Fuzzes the parser of a checkpoint's index: what it accepts is written and read back the same. */
#include <string.h>

#include "core/memory.h"
#include "fuzz/target.h"
#include "io/index.h"
#include "io/names.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  tess_listing listing = {0};
  if (tess_index_decode((const char *)data, (int64_t)size, &listing) == TESS_OK) {
    tess_names_check(&listing);
    TESS_AUTO_FREE char *text = tess_index_encode(&listing);
    tess_listing again = {0};
    FUZZ_REQUIRE(tess_index_decode(text, (int64_t)strlen(text), &again) == TESS_OK);
    FUZZ_REQUIRE(tess_listing_digest(&again) == tess_listing_digest(&listing));
    FUZZ_REQUIRE(again.tile_count == listing.tile_count && again.tile_count >= 0);
    tess_listing_clear(&again);
  }
  tess_listing_clear(&listing);
  return 0;
}
