/* A checkpoint's index: its listing as JSON, without the step, offsets and check words. */
#ifndef TESS_IO_INDEX_H
#define TESS_IO_INDEX_H

#include "io/listing.h"

/* The caller frees the text. Names and shardings are UTF-8. */
char *tess_index_encode(const tess_listing *listing);

/* Fills an empty listing and finishes it. The caller clears it, whatever the status. */
tess_status tess_index_decode(const char *text, int64_t bytes, tess_listing *listing);

#endif
