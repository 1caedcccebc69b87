/* Assigning a file's chunks to channels. It is pure, and every rank reaches the same result. */
#ifndef TESS_IO_SCHEDULE_ASSIGN_H
#define TESS_IO_SCHEDULE_ASSIGN_H

#include "io/manifest/manifest.h"
#include "shard/sharding.h"

/* Where the values of one entry are, or are wanted. */
typedef struct tess_local_shards {
  const tess_entry *entry;
  tess_shape shape;              /* of as many elements as the entry's */
  const tess_sharding *sharding; /* neither opaque nor partial; or NULL, and then: */
  int holder;                    /* the one rank that has it all, or -1 if every rank does */
  bool replicated;               /* set by the assignment: some part is on several ranks */
} tess_local_shards;

typedef struct tess_channels {
  int rank_count;
  int count; /* at most as many, spread evenly over the ranks from the first on */
  tess_channel_layout layout;
} tess_channels;

typedef struct tess_assignment {
  int *ranks;     /* the channel's rank, for each chunk of each holding in turn */
  int64_t *lines; /* of each channel */
} tess_assignment;

/* The caller frees both lists. */
tess_assignment tess_assign_chunks(tess_local_shards *all_shards, int64_t count,
                                   tess_channels channels);

/* What the rank holds of a range of the entry, as a range of its own tile. */
tess_flat_range tess_local_shards_share(const tess_local_shards *shards, int rank,
                                        tess_flat_range range);

#endif
