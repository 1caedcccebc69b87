/* The unit of a channel's work: a few neighbouring tiles, and their place in memory. */
#ifndef TESS_IO_PORTION_H
#define TESS_IO_PORTION_H

#include "io/listing.h"

enum { TESS_PORTION_TILES = 4 };

typedef struct tess_portion {
  const tess_entry *entry;
  tess_run run;
  int64_t parcel;
  tess_dtype dtype; /* in memory, which may be another than the entry's */
  char *data;       /* the values, end to end; if they are staged, NULL until their round opens */
} tess_portion;

typedef struct tess_portions {
  tess_portion *items;
  int64_t count;
} tess_portions;

#endif
