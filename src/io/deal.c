/* Each tile first goes to a rank that holds it, or part of it. The balanced layout then hands tiles
 * from full channels to empty ones, until they differ by no more than the largest tile. */
#include "io/deal.h"

#include "core/shape.h"
#include "shard/side.h"

enum {
  TILES_IN_A_ROW = 8, /* that a holder keeps, for the sake of long writes */
  CANDIDATES = 8      /* of thousands of holders, so that the cost does not grow with the ranks */
};

/* A rank, and its box of an entry. */
typedef struct claim {
  tess_box box;
  int rank;
  int64_t share; /* of the tile at hand */
} claim;

typedef struct dealer {
  tess_channels channels;
  int64_t *lines;
  int *dealt;          /* the channel of each tile */
  int16_t *tile_lines; /* of each tile */
  int64_t tile_count;

  /* The search for the tile at hand. */
  const tess_holding *holding;
  tess_side side; /* if the holding has a sharding */
  tess_stretch stretch;
  uint64_t turn; /* counts the candidates, which take the replicas in turn */
  claim best;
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
    box_stride /= tess_most(extent, 1);
    const int64_t index = position / stride - box->origin[axis];
    count += tess_clamp(index, 0, extent) * box_stride;
    if (index < 0 || index >= extent) break;
    position %= stride;
  }
  return count;
}

static tess_stretch share_of(const tess_box *box, tess_shape shape, tess_stretch stretch) {
  if (tess_shape_count(box->shape) == 0) return (tess_stretch){0};
  const int64_t start = count_before(box, shape, stretch.start);
  return (tess_stretch){start, count_before(box, shape, stretch.start + stretch.count) - start};
}

tess_stretch tess_holding_share(const tess_holding *holding, int rank, tess_stretch stretch) {
  tess_box box;
  return box_of(holding, rank, &box) ? share_of(&box, holding->shape, stretch) : (tess_stretch){0};
}

static int64_t lines_of(const dealer *deal, int rank) {
  return deal->lines[channel_of(&deal->channels, rank)];
}

/* In the owner layout a larger share wins. Otherwise the channel that has less so far does. */
static void consider(dealer *deal, const tess_box *box, int rank, int64_t share) {
  const claim *best = &deal->best;
  const bool by_share = deal->channels.layout == TESS_LAYOUT_OWNER && share != best->share;
  if (best->share == 0 ||
      (by_share ? share > best->share : lines_of(deal, rank) < lines_of(deal, best->rank))) {
    deal->best = (claim){*box, rank, share};
  }
}

static int replicas_of(const dealer *deal, int64_t tile) {
  if (deal->holding->sharding) return tess_side_replicas(&deal->side, tile);
  return deal->holding->holder < 0 ? deal->channels.rank_count : 1;
}

static int next_replica(dealer *deal, int64_t tile) {
  const int replica = (int)(deal->turn++ % replicas_of(deal, tile));
  if (!deal->holding->sharding) return deal->holding->holder < 0 ? replica : deal->holding->holder;
  return tess_side_holder(&deal->side, (tess_place){tile, 0, replica}).rank;
}

static bool consider_replicas(void *argument, int64_t tile, const tess_box *box) {
  dealer *deal = argument;
  const int64_t share = share_of(box, deal->holding->shape, deal->stretch).count;
  for (int64_t left = tess_least(replicas_of(deal, tile), CANDIDATES); left > 0; left--) {
    consider(deal, box, next_replica(deal, tile), share);
  }
  return true;
}

static void consider_holders(dealer *deal, tess_stretch part) {
  const tess_shape shape = deal->holding->shape;
  if (!deal->holding->sharding) {
    consider_replicas(deal, 0, &(tess_box){.shape = shape});
    return;
  }
  tess_box boxes[TESS_MAX_STRETCH_BOXES];
  const int count = tess_box_stretch(shape, part.start, part.start + part.count, boxes);
  for (int i = 0; i < count; i++) {
    tess_side_search(&deal->side, &boxes[i], 0, consider_replicas, deal);
  }
}

/* A rank that holds all of the tile holds any element of it. Failing that, the balanced layout has
 * to move most tiles anyway, and asks the holders of a few scattered elements. */
static claim choose_holder(dealer *deal) {
  const tess_stretch stretch = deal->stretch;
  const bool exact = deal->channels.layout == TESS_LAYOUT_OWNER;
  deal->best.share = 0;
  if (exact) consider_holders(deal, stretch);
  for (int i = 0; !exact && i < CANDIDATES && deal->best.share < stretch.count; i++) {
    const uint64_t scattered = tess_check_word(&deal->turn, sizeof deal->turn) % stretch.count;
    consider_holders(deal, (tess_stretch){stretch.start + (int64_t)scattered, 1});
  }
  return deal->best;
}

/* Whether the last tile's holder has as good a claim on this one as any. */
static bool keeps_claim(const dealer *deal, const claim *last, bool was_shared) {
  const int64_t share = share_of(&last->box, deal->holding->shape, deal->stretch).count;
  if (deal->channels.layout == TESS_LAYOUT_OWNER) return 2 * share >= deal->stretch.count;
  return share == deal->stretch.count || (share > 0 && was_shared);
}

static void deal_to_holders(dealer *deal, tess_holding *holding) {
  TESS_AUTO(tess_tile_map)
  map = holding->sharding ? tess_tile_map_of(holding->sharding, holding->shape) : NULL;
  deal->holding = holding;
  if (map) deal->side = tess_side_of(map);
  holding->replicated = (map && map->list ? map->list->most_replicas : replicas_of(deal, 0)) > 1;
  claim chosen = {0};
  bool shared = false;
  int left = 0;
  for (int64_t tile = 0; tile < tess_entry_tiles(holding->entry); tile++, left--) {
    const tess_run run = {tile, 1};
    deal->stretch = tess_run_stretch(holding->entry, run);
    if (left == 0 || !keeps_claim(deal, &chosen, shared)) {
      chosen = choose_holder(deal);
      shared = chosen.share < deal->stretch.count;
      left = TILES_IN_A_ROW;
    }
    const int channel = channel_of(&deal->channels, chosen.rank);
    const int64_t lines = tess_divide_up(tess_run_bytes(holding->entry, run), TESS_LINE_BYTES);
    deal->dealt[deal->tile_count] = channel;
    deal->tile_lines[deal->tile_count++] = (int16_t)lines;
    deal->lines[channel] += lines;
  }
}

/* A channel's tiles form a stack, with its last in the file on top. */
typedef struct stacks {
  int32_t *tops, *below;
  int64_t largest, mean; /* in lines: of the tiles, and of the channels */
} stacks;

static void push(dealer *deal, const stacks *piles, int32_t tile, int channel) {
  piles->below[tile] = piles->tops[channel];
  piles->tops[channel] = tile;
  deal->dealt[tile] = channel;
}

/* Each tile that moves is smaller than the gap, and so lowers the sum of the squares of the lines.
 * The first moves even if it takes a channel past the mean. */
static void hand_over(dealer *deal, const stacks *piles, int from, int to) {
  int64_t *lines = deal->lines;
  for (int moved = 0; moved < TILES_IN_A_ROW && lines[from] - lines[to] > piles->largest; moved++) {
    if (moved > 0 && (lines[from] <= piles->mean || lines[to] >= piles->mean)) return;
    const int32_t tile = piles->tops[from];
    piles->tops[from] = piles->below[tile];
    push(deal, piles, tile, to);
    lines[from] -= deal->tile_lines[tile];
    lines[to] += deal->tile_lines[tile];
  }
}

static int by_lines(const void *left, const void *right, void *lines) {
  const int a = *(const int *)left;
  const int b = *(const int *)right;
  const int64_t difference = ((const int64_t *)lines)[a] - ((const int64_t *)lines)[b];
  return difference == 0 ? a - b : difference < 0 ? -1 : 1;
}

/* In each pass every channel below the mean takes a few tiles from one above it. So the channels
 * that share an array's tiles are many, and write at the same time. */
static void balance(dealer *deal) {
  const int count = deal->channels.count;
  const int64_t *lines = deal->lines;
  TESS_AUTO_FREE int *order = TESS_NEW(int, count);
  TESS_AUTO_FREE int32_t *tops = TESS_NEW(int32_t, count);
  TESS_AUTO_FREE int32_t *below = TESS_NEW(int32_t, deal->tile_count);
  stacks piles = {tops, below};
  int64_t total = 0;
  for (int32_t tile = 0; tile < deal->tile_count; tile++) {
    push(deal, &piles, tile, deal->dealt[tile]);
    piles.largest = tess_most(piles.largest, deal->tile_lines[tile]);
    total += deal->tile_lines[tile];
  }
  piles.mean = total / count;
  for (int channel = 0; channel < count; channel++) order[channel] = channel;
  for (;;) {
    qsort_r(order, count, sizeof *order, by_lines, deal->lines);
    if (lines[order[count - 1]] - lines[order[0]] <= piles.largest) return;
    int givers = 1;
    while (lines[order[count - 1 - givers]] > piles.mean) givers++;
    for (int taker = 0; taker < count - givers; taker++) {
      hand_over(deal, &piles, order[count - 1 - taker % givers], order[taker]);
    }
  }
}

tess_dealing tess_deal_tiles(tess_holding *holdings, int64_t count, tess_channels channels) {
  int64_t tiles = 0;
  for (int64_t i = 0; i < count; i++) tiles += tess_entry_tiles(holdings[i].entry);
  TESS_AUTO_FREE int16_t *tile_lines = TESS_NEW(int16_t, tiles);
  dealer deal = {.channels = channels,
                 .lines = TESS_NEW(int64_t, channels.count),
                 .dealt = TESS_NEW(int, tiles),
                 .tile_lines = tile_lines};
  for (int64_t i = 0; i < count; i++) deal_to_holders(&deal, &holdings[i]);
  if (channels.layout == TESS_LAYOUT_BALANCED) balance(&deal);
  for (int64_t tile = 0; tile < tiles; tile++) {
    deal.dealt[tile] = rank_of(&channels, deal.dealt[tile]);
  }
  return (tess_dealing){deal.dealt, deal.lines};
}
