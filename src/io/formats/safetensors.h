/* Listing one safetensors file, on its own or as a shard. */
#ifndef TESS_IO_FORMATS_SAFETENSORS_H
#define TESS_IO_FORMATS_SAFETENSORS_H

#include "io/findings.h"
#include "io/listing.h"

enum { TESS_SAFETENSORS_MOST_JSON_BYTES = 100000000 };

/* Local. Fills an empty listing and finishes it. The caller clears it, whatever the status. */
tess_status tess_safetensors_list(int descriptor, int64_t file_bytes, tess_listing *listing);

/* Local. Adds a phrase for each key of its __metadata__, which ends in `place`. */
void tess_safetensors_list_metadata(int descriptor, int64_t file_bytes, const char *place,
                                    tess_findings *extras);

#endif
