/* Each tile first goes to the rank that holds most of it. The balanced layout then hands tiles from
 * the fullest channel to the emptiest, until they differ by no more than the largest tile. */
#include "io/deal.h"

#include "core/shape.h"

/* Among equal holders, one keeps this many tiles in a row, for the sake of long writes. */
enum { TILES_IN_A_ROW = 8 };

/* A rank's non-empty box. Sorted, replicas are neighbours, and the first stands for them all. */
typedef struct claim {
  tess_box box;
  int64_t first, last; /* row-major positions of its corners */
  int rank;
  int replicas;
  int64_t share; /* of the tile at hand */
} claim;

typedef struct dealer {
  tess_channels channels;
  int64_t *lines;
  int *dealt;          /* the channel of each tile */
  int16_t *tile_lines; /* of each tile */
  int64_t tile_count;
  claim *claims;
  int *active; /* the claims whose range of positions may meet the tile at hand */
  int claim_count, active_count;
} dealer;

static int channel_of(const tess_channels *channels, int rank) {
  return (int)((int64_t)rank * channels->count / channels->rank_count);
}

static int rank_of(const tess_channels *channels, int channel) {
  return (int)tess_divide_up((int64_t)channel * channels->rank_count, channels->count);
}

static bool box_of(const tess_holding *holding, int rank, tess_box *box) {
  if (holding->sharding) return tess_sharding_box(holding->sharding, holding->shape, rank, box);
  *box = (tess_box){.shape = holding->shape};
  return holding->holder < 0 || holding->holder == rank;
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
    box_stride /= extent;
    const int64_t index = position / stride - box->origin[axis];
    count += tess_clamp(index, 0, extent) * box_stride;
    if (index < 0 || index >= extent) break;
    position %= stride;
  }
  return count;
}

static int64_t count_within(const tess_box *box, tess_shape shape, tess_stretch stretch) {
  return count_before(box, shape, stretch.start + stretch.count) -
         count_before(box, shape, stretch.start);
}

int64_t tess_holding_locate(const tess_holding *holding, int rank, tess_stretch stretch) {
  tess_box box;
  if (!box_of(holding, rank, &box) || tess_shape_count(box.shape) == 0) return -1;
  if (count_within(&box, holding->shape, stretch) != stretch.count) return -1;
  return count_before(&box, holding->shape, stretch.start);
}

static int by_position(const void *left, const void *right) {
  const claim *a = left;
  const claim *b = right;
  if (a->first != b->first) return a->first < b->first ? -1 : 1;
  return a->rank - b->rank;
}

static void gather_claims(dealer *deal, tess_holding *holding) {
  deal->claim_count = deal->active_count = 0;
  for (int rank = 0; rank < deal->channels.rank_count; rank++) {
    claim made = {.rank = rank, .replicas = 1};
    if (!box_of(holding, rank, &made.box) || tess_shape_count(made.box.shape) == 0) continue;
    for (int axis = 0; axis < holding->shape.ndim; axis++) {
      const int64_t origin = made.box.origin[axis];
      made.first = made.first * holding->shape.dims[axis] + origin;
      made.last = made.last * holding->shape.dims[axis] + origin + made.box.shape.dims[axis] - 1;
    }
    deal->claims[deal->claim_count++] = made;
  }
  qsort(deal->claims, deal->claim_count, sizeof(claim), by_position);
  for (int i = deal->claim_count - 1; i > 0; i--) {
    if (deal->claims[i - 1].first != deal->claims[i].first) continue;
    deal->claims[i - 1].replicas += deal->claims[i].replicas;
    holding->replicated = true;
  }
}

/* Gives each active claim its share of the stretch, drops those behind it, and returns the most. */
static int64_t weigh_claims(dealer *deal, tess_shape shape, tess_stretch stretch) {
  int64_t most = 0;
  int kept = 0;
  for (int i = 0; i < deal->active_count; i++) {
    claim *active = &deal->claims[deal->active[i]];
    if (active->last < stretch.start) continue;
    deal->active[kept++] = deal->active[i];
    active->share = count_within(&active->box, shape, stretch);
    most = tess_most(most, active->share);
  }
  deal->active_count = kept;
  return most;
}

/* The claim with that share whose channel has least so far. */
static const claim *idlest_holder(const dealer *deal, int64_t share, const claim **first_replica) {
  const claim *best = NULL;
  int64_t least = INT64_MAX;
  for (int i = 0; i < deal->active_count; i++) {
    const claim *first = &deal->claims[deal->active[i]];
    for (int k = 0; first->share == share && k < first->replicas; k++) {
      const int64_t lines = deal->lines[channel_of(&deal->channels, first[k].rank)];
      if (lines >= least) continue;
      least = lines;
      best = &first[k];
      *first_replica = first;
    }
  }
  return best;
}

static void deal_to_holders(dealer *deal, tess_holding *holding) {
  const int64_t tiles = tess_entry_tiles(holding->entry);
  if (tiles > 0) gather_claims(deal, holding);
  const claim *chosen = NULL;
  const claim *weighed = NULL;
  int next = 0;
  int in_a_row = 0;
  for (int64_t tile = 0; tile < tiles; tile++) {
    const tess_run run = {tile, 1};
    const tess_stretch stretch = tess_run_stretch(holding->entry, run);
    while (next < deal->claim_count && deal->claims[next].first < stretch.start + stretch.count) {
      deal->active[deal->active_count++] = next;
      next += deal->claims[next].replicas;
    }
    const int64_t most = weigh_claims(deal, holding->shape, stretch);
    const bool keeps = weighed && weighed->last >= stretch.start && weighed->share == most;
    if (!keeps || in_a_row == TILES_IN_A_ROW) {
      chosen = idlest_holder(deal, most, &weighed);
      in_a_row = 0;
    }
    in_a_row++;
    const int channel = channel_of(&deal->channels, chosen ? chosen->rank : 0);
    const int64_t lines = tess_divide_up(tess_run_bytes(holding->entry, run), TESS_LINE_BYTES);
    deal->dealt[deal->tile_count] = channel;
    deal->tile_lines[deal->tile_count++] = (int16_t)lines;
    deal->lines[channel] += lines;
  }
}

/* Each tile that moves is smaller than the gap, and so lowers the sum of the squares of the lines:
 * the loop ends. A channel's tiles form a stack, with its last in the file on top. */
static void balance(dealer *deal) {
  const int count = deal->channels.count;
  int64_t *lines = deal->lines;
  TESS_AUTO_FREE int64_t *tops = TESS_NEW(int64_t, count);
  TESS_AUTO_FREE int64_t *below = TESS_NEW(int64_t, deal->tile_count);
  int64_t largest = 0;
  int64_t total = 0;
  for (int64_t tile = 0; tile < deal->tile_count; tile++) {
    below[tile] = tops[deal->dealt[tile]];
    tops[deal->dealt[tile]] = tile;
    largest = tess_most(largest, deal->tile_lines[tile]);
    total += deal->tile_lines[tile];
  }
  const int64_t mean = total / count;
  for (;;) {
    int from = 0;
    int to = 0;
    for (int channel = 1; channel < count; channel++) {
      if (lines[channel] > lines[from]) from = channel;
      if (lines[channel] < lines[to]) to = channel;
    }
    if (lines[from] - lines[to] <= largest) return;
    do {
      const int64_t tile = tops[from];
      tops[from] = below[tile];
      below[tile] = tops[to];
      tops[to] = tile;
      deal->dealt[tile] = to;
      lines[from] -= deal->tile_lines[tile];
      lines[to] += deal->tile_lines[tile];
    } while (lines[from] - lines[to] > largest && lines[from] > mean && lines[to] < mean);
  }
}

tess_dealing tess_deal_tiles(tess_holding *holdings, int64_t count, tess_channels channels) {
  int64_t tiles = 0;
  for (int64_t i = 0; i < count; i++) tiles += tess_entry_tiles(holdings[i].entry);
  TESS_AUTO_FREE int16_t *tile_lines = TESS_NEW(int16_t, tiles);
  TESS_AUTO_FREE claim *claims = TESS_NEW(claim, channels.rank_count);
  TESS_AUTO_FREE int *active = TESS_NEW(int, channels.rank_count);
  dealer deal = {.channels = channels,
                 .lines = TESS_NEW(int64_t, channels.count),
                 .dealt = TESS_NEW(int, tiles),
                 .tile_lines = tile_lines,
                 .claims = claims,
                 .active = active};
  for (int64_t i = 0; i < count; i++) deal_to_holders(&deal, &holdings[i]);
  if (channels.layout == TESS_LAYOUT_BALANCED) balance(&deal);
  for (int64_t tile = 0; tile < tiles; tile++) {
    deal.dealt[tile] = rank_of(&channels, deal.dealt[tile]);
  }
  return (tess_dealing){deal.dealt, deal.lines};
}
