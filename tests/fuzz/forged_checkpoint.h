/* Makes an input into a checkpoint whose checksums hold, as docs/checkpoint-format.md gives it, so
 * that a change to the input reaches the checks behind them. An input is an index, a NUL, and then
 * edits. An edit is one byte that chooses a word, and eight bytes to add to that word. */
#ifndef TESS_TESTS_FUZZ_FORGED_CHECKPOINT_H
#define TESS_TESTS_FUZZ_FORGED_CHECKPOINT_H

#include <tessera/checkpoint.h>

#include "core/memory.h"
#include "fuzz/target.h"
#include "io/manifest/index.h"

enum { FORGED_STEP = 7, HEADER_AT = 4096, MOST_FORGED_BYTES = 3 << 20 };

/* The header's words. A record has three: its offset, its length and its checksum. */
enum { VERSION = 1, STEP, DIGEST, FILE_BYTES, HEAD_BYTES, HEAD_CHECK, INDEX, CHECKS = 10 };
enum { HEADER_CHECK = 15, HEADER_WORDS };

typedef struct forged_checkpoint {
  tess_manifest manifest; /* with the entries' offsets */
  uint64_t header[HEADER_WORDS];
  uint8_t *bytes; /* those of the entries are zeros */
  int64_t head_bytes, file_bytes;
  const uint8_t *edits, *edits_end;
} forged_checkpoint;

static inline void clear_forged(forged_checkpoint *file) {
  tess_manifest_clear(&file->manifest);
  free(file->bytes);
}
#define AUTO_FORGED __attribute__((cleanup(clear_forged))) forged_checkpoint

static inline void apply_edits(const forged_checkpoint *file, uint64_t *words, int64_t count) {
  uint64_t term;
  for (const uint8_t *at = file->edits; file->edits_end - at > 8; at += 1 + sizeof term) {
    memcpy(&term, at + 1, sizeof term);
    words[*at % count] += term;
  }
}

/* Writes the header, with the checksums of whatever its records now lead to. */
static inline void seal_forged(forged_checkpoint *file) {
  uint64_t *header = file->header;
  const uint64_t end = (uint64_t)file->file_bytes;
  for (int record = INDEX; record <= CHECKS; record += CHECKS - INDEX) {
    const uint64_t offset = header[record], length = header[record + 1];
    if (offset > end || length > end - offset) continue;
    header[record + 2] = tess_checksum(file->bytes + offset, (int64_t)length);
  }
  header[HEAD_CHECK] += tess_checksum(file->bytes, file->head_bytes);
  header[HEADER_CHECK] = tess_checksum(header, HEADER_CHECK * sizeof *header);
  memcpy(file->bytes + HEADER_AT, header, sizeof file->header);
}

/* All but the sealing. False if the index is refused, or is that of too large a file. */
static inline bool forge(const uint8_t *data, size_t size, forged_checkpoint *file) {
  tess_manifest *manifest = &file->manifest;
  const int64_t index_bytes = (int64_t)strnlen((const char *)data, size);
  if (tess_index_decode((const char *)data, index_bytes, manifest) != TESS_OK) return false;
  file->edits = data + tess_least(index_bytes + 1, (int64_t)size);
  file->edits_end = data + size;

  const int64_t index_at = HEADER_AT + sizeof file->header, checks_at = index_at + index_bytes;
  const int64_t checks_bytes = manifest->chunk_count * (int64_t)sizeof(uint64_t);
  file->file_bytes = file->head_bytes = tess_round_up(checks_at + checks_bytes, TESS_LINE_BYTES);
  for (int64_t i = 0; i < manifest->count; i++) {
    tess_entry *entry = &manifest->entries[i];
    if (tess_entry_bytes(entry) == 0) continue;
    entry->offset = tess_round_up(file->file_bytes, TESS_LINE_BYTES);
    file->file_bytes = entry->offset + tess_entry_bytes(entry);
    if (file->file_bytes > MOST_FORGED_BYTES) return false;
  }

  file->bytes = TESS_NEW(uint8_t, file->file_bytes);
  manifest->checks = TESS_NEW(uint64_t, manifest->chunk_count);
  for (int64_t i = 0; i < manifest->count; i++) {
    const tess_entry *entry = &manifest->entries[i];
    for (int64_t k = 0; k < tess_entry_chunks(entry); k++) {
      manifest->checks[entry->first_chunk + k] =
          tess_checksum(file->bytes + entry->offset, tess_run_bytes(entry, (tess_run){k, 1}));
    }
  }
  static const char signature[8] = {'\x89', 'H', 'D', 'F', '\r', '\n', '\x1a', '\n'};
  static const char magic[8] = {'\x89', 'T', 'E', 'S', 'S', 'E', 'R', 'A'};
  memcpy(file->bytes, signature, sizeof signature);
  memcpy(file->bytes + index_at, data, index_bytes);
  memcpy(file->bytes + checks_at, manifest->checks, checks_bytes);
  const uint64_t header[HEADER_WORDS] = {[VERSION] = 1,
                                         [STEP] = FORGED_STEP,
                                         [DIGEST] = tess_manifest_digest(manifest),
                                         [FILE_BYTES] = file->file_bytes,
                                         [HEAD_BYTES] = file->head_bytes,
                                         [INDEX] = index_at,
                                         [INDEX + 1] = index_bytes,
                                         [CHECKS] = checks_at,
                                         [CHECKS + 1] = checks_bytes};
  memcpy(file->header, header, sizeof header);
  memcpy(file->header, magic, sizeof magic);
  return true;
}

static inline bool is_unedited(const forged_checkpoint *file) {
  return file->edits_end - file->edits <= 8;
}

/* Each entry is refused, or reads as the zeros that it was given. Tells whether none is refused. */
static inline bool reads_whole(tess_file *file) {
  tess_file_report report = {.size = sizeof report};
  if (tess_file_read_report(file, &report) != TESS_OK) return false;
  bool is_whole = true;
  for (int64_t i = 0; i < report.tensors; i++) {
    tess_file_entry entry = {.size = sizeof entry};
    FUZZ_REQUIRE(tess_file_read_entry(file, i, &entry) == TESS_OK);
    TESS_AUTO_FREE char *zeros = TESS_NEW(char, entry.bytes);
    TESS_AUTO_FREE char *values = memset(TESS_NEW(char, entry.bytes), 1, entry.bytes);
    const bool is_read =
        tess_file_read(file, i, 0, tess_shape_count(entry.shape), values) == TESS_OK;
    FUZZ_REQUIRE(!is_read || memcmp(values, zeros, entry.bytes) == 0);
    is_whole &= is_read;
  }
  return is_whole;
}

#endif
