/* Laying out an HDF5 file of contiguous datasets, each on a line of its own. */
#ifndef TESS_IO_HDF5_OUTLINE_H
#define TESS_IO_HDF5_OUTLINE_H

#include "io/format.h"

#define TESS_HDF5_SIGNATURE "\x89HDF\r\n\x1a\n"

/* Local. HDF5's own structures come first, and the listing's entries last. `records` are datasets
 * that lie in the head, as zeros, and each is given its offset. The first is at byte 4096, and at
 * most a line long. */
tess_status tess_hdf5_outline(const tess_listing *listing, tess_entry *records, int record_count,
                              tess_outline *outline);

#endif
