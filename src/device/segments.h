/* Where each pool of a device gets its segments. */
#ifndef TESS_DEVICE_SEGMENTS_H
#define TESS_DEVICE_SEGMENTS_H

#include "device/device.h"

tess_segment_source tess_segment_source_for(tess_device *device, tess_space space);

/* Maps the segment's bytes, of a file or of private memory (-1), on the boundary of a huge page.
 * munmap releases them. False, with errno, if it cannot. */
bool tess_segment_map(tess_segment *segment, int file, bool writable);

#endif
