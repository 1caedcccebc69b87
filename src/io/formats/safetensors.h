/* Listing one safetensors file, on its own or as a shard. */
#ifndef TESS_IO_FORMATS_SAFETENSORS_H
#define TESS_IO_FORMATS_SAFETENSORS_H

#include "io/manifest/error_list.h"
#include "io/manifest/manifest.h"

enum { TESS_SAFETENSORS_MOST_JSON_BYTES = 100000000 };

/* Local. Fills an empty manifest and finishes it. The caller clears it, whatever the status. */
tess_status tess_safetensors_list(int descriptor, int64_t file_bytes, tess_manifest *manifest);

/* Local. Adds a phrase for each key of its __metadata__, which ends in `place`. */
void tess_safetensors_list_metadata(int descriptor, int64_t file_bytes, const char *place,
                                    tess_error_list *extras);

#endif
