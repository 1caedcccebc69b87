/* Where each pool of a device gets its segments. */
#ifndef TESS_DEVICE_SEGMENTS_H
#define TESS_DEVICE_SEGMENTS_H

#include "device/device.h"

tess_segment_source tess_segment_source_for(tess_device *device, tess_space space);

#endif
