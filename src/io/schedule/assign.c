/* Each chunk first goes to a rank that holds it, or part of it. The balanced layout then hands
 * chunks from full channels to empty ones, until they differ by no more than the largest chunk. */
#include "io/schedule/assign.h"

#include "core/shape.h"
#include "shard/side.h"

enum {
  CHUNKS_IN_A_ROW = 8, /* that a holder keeps, for the sake of long writes */
  CANDIDATES = 8       /* of thousands of holders, so that the cost does not grow with the ranks */
};

/* A rank, and its box of an entry. */
typedef struct claim {
  tess_box box;
  int rank;
  int64_t share; /* of the chunk at hand */
} claim;

typedef struct assigner {
  tess_channels channels;
  int64_t *lines;
  int *assigned;        /* the channel of each chunk */
  int16_t *chunk_lines; /* of each chunk */
  int64_t chunk_count;

  /* The search for the chunk at hand. */
  const tess_local_shards *shards;
  tess_side side; /* if the holding has a sharding */
  tess_flat_range range;
  uint64_t turn; /* counts the candidates, which take the replicas in turn */
  claim best;
} assigner;

static int channel_of(const tess_channels *channels, int rank) {
  return (int)((int64_t)rank * channels->count / channels->rank_count);
}

static int rank_of(const tess_channels *channels, int channel) {
  return (int)tess_divide_up((int64_t)channel * channels->rank_count, channels->count);
}

static bool box_of(const tess_local_shards *shards, int rank, tess_box *box) {
  if (shards->sharding) return tess_sharding_box(shards->sharding, shards->shape, rank, box);
  *box = (tess_box){.shape = shards->shape};
  return shards->holder < 0 || shards->holder == rank;
}

/* How many of the box's elements come before a row-major position of the shape. */
static int64_t count_before(const tess_box *box, tess_shape shape, int64_t position) {
  if (shape.ndim == 0) return position;
  int64_t count = 0;
  int64_t stride = tess_shape_count(shape);
  int64_t box_stride = tess_shape_count(box->shape);
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t extent = box->shape.dims[axis];
    stride /= shape.dims[axis];
    box_stride /= tess_most(extent, 1);
    const int64_t index = position / stride - box->origin[axis];
    count += tess_clamp(index, 0, extent) * box_stride;
    if (index < 0 || index >= extent) break;
    position %= stride;
  }
  return count;
}

static tess_flat_range share_of(const tess_box *box, tess_shape shape, tess_flat_range range) {
  if (tess_shape_count(box->shape) == 0) return (tess_flat_range){0};
  const int64_t start = count_before(box, shape, range.start);
  return (tess_flat_range){start, count_before(box, shape, range.start + range.count) - start};
}

tess_flat_range tess_local_shards_share(const tess_local_shards *shards, int rank,
                                        tess_flat_range range) {
  tess_box box;
  return box_of(shards, rank, &box) ? share_of(&box, shards->shape, range) : (tess_flat_range){0};
}

static int64_t lines_of(const assigner *self, int rank) {
  return self->lines[channel_of(&self->channels, rank)];
}

/* In the owner layout a larger share wins. Otherwise the channel that has less so far does. */
static void consider(assigner *self, const tess_box *box, int rank, int64_t share) {
  const claim *best = &self->best;
  const bool by_share = self->channels.layout == TESS_LAYOUT_OWNER && share != best->share;
  if (best->share == 0 ||
      (by_share ? share > best->share : lines_of(self, rank) < lines_of(self, best->rank))) {
    self->best = (claim){*box, rank, share};
  }
}

static int replicas_of(const assigner *self, int64_t tile) {
  if (self->shards->sharding) return tess_side_replicas(&self->side, tile);
  return self->shards->holder < 0 ? self->channels.rank_count : 1;
}

static int next_replica(assigner *self, int64_t tile) {
  const int replica = (int)(self->turn++ % replicas_of(self, tile));
  if (!self->shards->sharding) return self->shards->holder < 0 ? replica : self->shards->holder;
  return tess_side_holder(&self->side, (tess_place){tile, 0, replica}).rank;
}

static bool consider_replicas(void *argument, int64_t tile, const tess_box *box) {
  assigner *self = argument;
  const int64_t share = share_of(box, self->shards->shape, self->range).count;
  for (int64_t left = tess_least(replicas_of(self, tile), CANDIDATES); left > 0; left--) {
    consider(self, box, next_replica(self, tile), share);
  }
  return true;
}

static void consider_holders(assigner *self, tess_flat_range part) {
  const tess_shape shape = self->shards->shape;
  if (!self->shards->sharding) {
    consider_replicas(self, 0, &(tess_box){.shape = shape});
    return;
  }
  tess_box boxes[TESS_MAX_STRETCH_BOXES];
  const int count = tess_box_stretch(shape, part.start, part.start + part.count, boxes);
  for (int i = 0; i < count; i++) {
    tess_side_search(&self->side, &boxes[i], 0, consider_replicas, self);
  }
}

/* A rank that holds all of the chunk holds any element of it. Failing that, the balanced layout has
 * to move most chunks anyway, and asks the holders of a few scattered elements. */
static claim choose_holder(assigner *self) {
  const tess_flat_range range = self->range;
  const bool exact = self->channels.layout == TESS_LAYOUT_OWNER;
  self->best.share = 0;
  if (exact) consider_holders(self, range);
  for (int i = 0; !exact && i < CANDIDATES && self->best.share < range.count; i++) {
    const uint64_t scattered = tess_checksum(&self->turn, sizeof self->turn) % range.count;
    consider_holders(self, (tess_flat_range){range.start + (int64_t)scattered, 1});
  }
  return self->best;
}

/* Whether the last chunk's holder has as good a claim on this one as any. */
static bool keeps_claim(const assigner *self, const claim *last, bool was_shared) {
  const int64_t share = share_of(&last->box, self->shards->shape, self->range).count;
  if (self->channels.layout == TESS_LAYOUT_OWNER) return 2 * share >= self->range.count;
  return share == self->range.count || (share > 0 && was_shared);
}

static void assign_to_holders(assigner *self, tess_local_shards *shards) {
  TESS_AUTO(tess_tile_map)
  map = shards->sharding ? tess_tile_map_of(shards->sharding, shards->shape) : NULL;
  self->shards = shards;
  if (map) self->side = tess_side_of(map);
  shards->replicated = (map && map->list ? map->list->most_replicas : replicas_of(self, 0)) > 1;
  claim chosen = {0};
  bool shared = false;
  int left = 0;
  for (int64_t chunk = 0; chunk < tess_entry_chunks(shards->entry); chunk++, left--) {
    const tess_run run = {chunk, 1};
    self->range = tess_run_range(shards->entry, run);
    if (left == 0 || !keeps_claim(self, &chosen, shared)) {
      chosen = choose_holder(self);
      shared = chosen.share < self->range.count;
      left = CHUNKS_IN_A_ROW;
    }
    const int channel = channel_of(&self->channels, chosen.rank);
    const int64_t lines = tess_divide_up(tess_run_bytes(shards->entry, run), TESS_LINE_BYTES);
    self->assigned[self->chunk_count] = channel;
    self->chunk_lines[self->chunk_count++] = (int16_t)lines;
    self->lines[channel] += lines;
  }
}

/* A channel's chunks form a stack, with its last in the file on top. */
typedef struct stacks {
  int32_t *tops, *below;
  int64_t largest, mean; /* in lines: of the chunks, and of the channels */
} stacks;

static void push(assigner *self, const stacks *piles, int32_t chunk, int channel) {
  piles->below[chunk] = piles->tops[channel];
  piles->tops[channel] = chunk;
  self->assigned[chunk] = channel;
}

/* Each chunk that moves is smaller than the gap, and so lowers the sum of the squares of the lines.
 * The first moves even if it takes a channel past the mean. */
static void hand_over(assigner *self, const stacks *piles, int from, int to) {
  int64_t *lines = self->lines;
  for (int moved = 0; moved < CHUNKS_IN_A_ROW && lines[from] - lines[to] > piles->largest;
       moved++) {
    if (moved > 0 && (lines[from] <= piles->mean || lines[to] >= piles->mean)) return;
    const int32_t chunk = piles->tops[from];
    piles->tops[from] = piles->below[chunk];
    push(self, piles, chunk, to);
    lines[from] -= self->chunk_lines[chunk];
    lines[to] += self->chunk_lines[chunk];
  }
}

static int by_lines(const void *left, const void *right, void *lines) {
  const int a = *(const int *)left;
  const int b = *(const int *)right;
  const int64_t difference = ((const int64_t *)lines)[a] - ((const int64_t *)lines)[b];
  return difference == 0 ? a - b : difference < 0 ? -1 : 1;
}

/* In each pass every channel below the mean takes a few chunks from one above it. So the channels
 * that share an array's tiles are many, and write at the same time. */
static void balance(assigner *self) {
  const int count = self->channels.count;
  const int64_t *lines = self->lines;
  TESS_AUTO_FREE int *order = TESS_NEW(int, count);
  TESS_AUTO_FREE int32_t *tops = TESS_NEW(int32_t, count);
  TESS_AUTO_FREE int32_t *below = TESS_NEW(int32_t, self->chunk_count);
  stacks piles = {tops, below};
  int64_t total = 0;
  for (int32_t chunk = 0; chunk < self->chunk_count; chunk++) {
    push(self, &piles, chunk, self->assigned[chunk]);
    piles.largest = tess_most(piles.largest, self->chunk_lines[chunk]);
    total += self->chunk_lines[chunk];
  }
  piles.mean = total / count;
  for (int channel = 0; channel < count; channel++) order[channel] = channel;
  for (;;) {
    qsort_r(order, count, sizeof *order, by_lines, self->lines);
    if (lines[order[count - 1]] - lines[order[0]] <= piles.largest) return;
    int givers = 1;
    while (lines[order[count - 1 - givers]] > piles.mean) givers++;
    for (int taker = 0; taker < count - givers; taker++) {
      hand_over(self, &piles, order[count - 1 - taker % givers], order[taker]);
    }
  }
}

tess_assignment tess_assign_chunks(tess_local_shards *all_shards, int64_t count,
                                   tess_channels channels) {
  int64_t chunks = 0;
  for (int64_t i = 0; i < count; i++) chunks += tess_entry_chunks(all_shards[i].entry);
  TESS_AUTO_FREE int16_t *chunk_lines = TESS_NEW(int16_t, chunks);
  assigner self = {.channels = channels,
                   .lines = TESS_NEW(int64_t, channels.count),
                   .assigned = TESS_NEW(int, chunks),
                   .chunk_lines = chunk_lines};
  for (int64_t i = 0; i < count; i++) assign_to_holders(&self, &all_shards[i]);
  if (channels.layout == TESS_LAYOUT_BALANCED) balance(&self);
  for (int64_t chunk = 0; chunk < chunks; chunk++) {
    self.assigned[chunk] = rank_of(&channels, self.assigned[chunk]);
  }
  return (tess_assignment){self.assigned, self.lines};
}
