/* The LZF filter, which h5py has built in and HDF5 itself lacks. Reading only. */
#ifndef TESS_IO_FORMATS_LZF_H
#define TESS_IO_FORMATS_LZF_H

#include <stddef.h>
#include <stdint.h>

/* The length of what `packed` expands to, or 0 if it is malformed. Unless `plain` is NULL, that is
 * written there too. */
size_t tess_lzf_expand(const uint8_t *packed, size_t size, uint8_t *plain);

/* Gives HDF5 the filter, if that is the one it wants and it has none. */
void tess_lzf_offer(int filter);

#endif
