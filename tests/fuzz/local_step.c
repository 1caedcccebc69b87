/* Fuzzes the reader of a local step, which is one part here. The edits change the words of its
 * trailer, and then those of its list of extents. */
#include <fcntl.h>

#include "fuzz/forged_checkpoint.h"
#include "fuzz/one_rank.h"
#include "fuzz/scratch.h"
#include "io/local/open_step.h"
#include "runtime/context.h"

enum { JOB = 0xab, LIST_CHECK = 7, TRAILER_CHECK, TRAILER_WORDS, EXTENT_WORDS = 3 };

/* Writes its bytes, and gives the end of its words. */
static uint64_t *add_extent(FILE *part, const forged_checkpoint *forged, int64_t offset,
                            int64_t bytes, uint64_t *words) {
  FUZZ_REQUIRE(fwrite(forged->bytes + offset, 1, bytes, part) == (size_t)bytes);
  *words++ = offset;
  *words++ = bytes;
  *words++ = tess_checksum(forged->bytes + offset, bytes);
  return words;
}

static void write_part(const forged_checkpoint *forged) {
  FILE *part = fopen(path_of("step-00000007.00000000000000ab.0.0000000000000001.part").text, "wb");
  FUZZ_REQUIRE(part != NULL);
  const tess_manifest *manifest = &forged->manifest;
  const int64_t count = 1 + manifest->chunk_count, list_bytes = 8 * count * EXTENT_WORDS;
  TESS_AUTO_FREE uint64_t *words = TESS_NEW(uint64_t, TRAILER_WORDS + count * EXTENT_WORDS);
  static const char magic[8] = {'\x89', 'T', 'E', 'S', 'S', 'P', 'T', '1'};
  const uint64_t label[] = {JOB, FORGED_STEP, forged->head_bytes, forged->file_bytes, 0, count};
  memcpy(words, magic, sizeof magic);
  memcpy(words + 1, label, sizeof label);
  uint64_t *const list = words + TRAILER_WORDS;
  uint64_t *end = add_extent(part, forged, 0, forged->head_bytes, list);
  for (int64_t i = 0; i < manifest->count; i++) {
    const tess_entry *entry = &manifest->entries[i];
    for (int64_t k = 0; k < tess_entry_chunks(entry); k++) {
      end = add_extent(part, forged, entry->offset + k * TESS_CHUNK_BYTES,
                       tess_run_bytes(entry, (tess_run){k, 1}), end);
    }
  }
  apply_edits(forged, words, end - words);
  words[LIST_CHECK] = tess_checksum(list, list_bytes);
  words[TRAILER_CHECK] = tess_checksum(words, TRAILER_CHECK * sizeof *words);
  FUZZ_REQUIRE(fwrite(list, list_bytes, 1, part) == 1 &&
               fwrite(words, TRAILER_WORDS * sizeof *words, 1, part) == 1 && fclose(part) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  AUTO_FORGED forged = {0};
  if (!forge(data, size, &forged) || forged.head_bytes > TESS_CHUNK_BYTES) return 0;
  seal_forged(&forged);
  write_part(&forged);

  const tess_scope scope = open_scope();
  TESS_AUTO_CLOSE const int folder = open(scratch_folder(), O_RDONLY | O_DIRECTORY);
  tess_local_listing listing = {.folder = folder};
  tess_local_list(ctx->comm, &listing);
  FUZZ_REQUIRE(listing.ids.count == 1);
  for (int verifies = 0; verifies < 2; verifies++) {
    tess_file *file = tess_local_open(ctx, &listing, listing.ids.items[0], verifies);
    /* Any other status would stop a resume, which should go on to an older step. */
    FUZZ_REQUIRE(file || tess_last_status() == TESS_ERROR_DAMAGED);
    FUZZ_REQUIRE(reads_whole(file) || !(is_unedited(&forged) || (file && verifies)));
  }
  tess_local_listing_clear(&listing);
  tess_scope_close(scope);
  return 0;
}
