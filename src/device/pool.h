/* A pool cuts blocks out of large segments, best fit first, and joins them again as they return. It
 * never touches the memory, which may be a GPU's. */
#ifndef TESS_DEVICE_POOL_H
#define TESS_DEVICE_POOL_H

#include <stdbool.h>
#include <stdint.h>

enum {
  TESS_BLOCK_ALIGNMENT = 512, /* a sector, so that a disk can take a block as it lies */
  TESS_HUGE_PAGE = 2 << 20    /* segments are made of whole ones */
};

typedef struct tess_segment {
  char *data;
  int64_t bytes;
  int64_t file_offset; /* in the shared file, if there is one; never used for two segments */
} tess_segment;

typedef struct tess_pool_block {
  char *data;
  int64_t bytes;
  tess_segment segment;
  int64_t fresh_bytes; /* at its end, which have never been handed out */
  bool free;
  struct tess_pool_block *before, *after; /* its neighbours in the segment */
  /* While it is free: its place in the pool's tree, and how many blocks came free before it. */
  struct tess_pool_block *smaller, *larger;
  uint64_t turn, priority;
} tess_pool_block;

typedef struct tess_segment_source {
  bool (*acquire)(void *owner, tess_segment *segment); /* given `bytes`; false if there is none */
  void (*release)(void *owner, const tess_segment *segment);
  void *owner;
  /* For bytes about to have their first use; false if no memory is left to back them. Or NULL. */
  bool (*prepare)(char *data, int64_t bytes);
} tess_segment_source;

typedef struct tess_pool {
  tess_segment_source source;
  tess_pool_block *free_blocks; /* a search tree by size, and among equals the latest first */
  uint64_t turns;
  int64_t visits; /* to the tree's blocks: the work that the pool has done */
  int64_t live_bytes, peak_bytes, reserved_bytes;
  tess_pool_block *spare; /* a record that stands for no memory, or NULL */
} tess_pool;

tess_pool *tess_pool_create(tess_segment_source source);
void tess_pool_free(tess_pool *pool);

/* NULL if no free block fits and, where `grows`, the source has no segment either; or if the source
 * cannot prepare the block. */
tess_pool_block *tess_pool_take(tess_pool *pool, int64_t bytes, bool grows);
void tess_pool_give(tess_pool *pool, tess_pool_block *block);

/* Releases the segments that are wholly free. */
void tess_pool_trim(tess_pool *pool);

#endif
