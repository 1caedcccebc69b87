/* A checkpoint's index: its manifest as JSON, without the step, offsets and checksums. */
#ifndef TESS_IO_MANIFEST_INDEX_H
#define TESS_IO_MANIFEST_INDEX_H

#include "io/manifest/manifest.h"

/* The caller frees the text. Names and shardings are UTF-8. */
char *tess_index_encode(const tess_manifest *manifest);

/* A hash of all that goes into that text, which takes much less time than the text would. */
uint64_t tess_index_hash(const tess_manifest *manifest);

/* Fills an empty manifest and finishes it. The caller clears it, whatever the status. */
tess_status tess_index_decode(const char *text, int64_t bytes, tess_manifest *manifest);

#endif
