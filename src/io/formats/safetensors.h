/* Listing one safetensors file, on its own or as a shard. */
#ifndef TESS_IO_FORMATS_SAFETENSORS_H
#define TESS_IO_FORMATS_SAFETENSORS_H

#include "io/listing.h"

enum { TESS_SAFETENSORS_MOST_JSON_BYTES = 100000000 };

/* Local. Fills an empty listing and finishes it. The caller clears it, whatever the status. */
tess_status tess_safetensors_list(int descriptor, int64_t file_bytes, tess_listing *listing);

#endif
