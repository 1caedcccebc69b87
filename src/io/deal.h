/* Dealing a file's tiles to channels. It is pure, and every rank reaches the same result. */
#ifndef TESS_IO_DEAL_H
#define TESS_IO_DEAL_H

#include "io/listing.h"
#include "shard/sharding.h"

/* Where the values of one entry are, or are wanted. */
typedef struct tess_holding {
  const tess_entry *entry;
  tess_shape shape;              /* of as many elements as the entry's */
  const tess_sharding *sharding; /* neither opaque nor partial; or NULL, and then: */
  int holder;                    /* the one rank that has it all, or -1 if every rank does */
  bool replicated;               /* set by the dealing: some part is on several ranks */
} tess_holding;

typedef struct tess_channels {
  int rank_count;
  int count; /* at most as many, spread evenly over the ranks from the first on */
  tess_file_layout layout;
} tess_channels;

typedef struct tess_dealing {
  int *ranks;     /* the channel's rank, for each tile of each holding in turn */
  int64_t *lines; /* of each channel */
} tess_dealing;

/* The caller frees both lists. */
tess_dealing tess_deal_tiles(tess_holding *holdings, int64_t count, tess_channels channels);

/* What the rank holds of a stretch of the entry, as a stretch of its own tile. */
tess_stretch tess_holding_share(const tess_holding *holding, int rank, tess_stretch stretch);

#endif
