/* Bounds the elements that any one rank sends and receives, without making any rank's plan. */
#include "core/integer.h"
#include "core/shape.h"
#include "shard/pairing.h"

/* Both stop at a value far beyond any memory, for imagined arrays. */
#define CEILING (INT64_MAX / 4)

static int64_t plus(int64_t a, int64_t b) { return tess_least(a + b, CEILING); }

static int64_t times(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? CEILING : tess_least(product, CEILING);
}

/* The most that a rank's tiles give to, and take from, distinct tiles of the other side. */
typedef struct load {
  int64_t given, taken;
} load;

static int64_t widest_part(const tess_side *side, int axis) {
  const tess_tile_map *map = side->map;
  const bool dealt = !map->windows[axis].starts && !map->sharding->spec.splits[axis].cuts;
  int64_t widest = 0;
  for (int part = 0; part < (dealt ? 1 : side->parts[axis].span); part++) {
    const tess_range range = tess_side_range(side, axis, part);
    widest = tess_most(widest, range.stop - range.start);
  }
  return widest;
}

/* Windows overlap, so a source part may give an index more than once. */
static int64_t most_given_to_windows(const tess_pairing *pairing, int axis) {
  const tess_side *source = &pairing->source, *target = &pairing->target;
  TESS_AUTO_FREE int64_t *given = TESS_NEW(int64_t, source->parts[axis].span);
  int64_t most = 0;
  for (int window = 0; window < target->parts[axis].span; window++) {
    const tess_range range = tess_side_range(target, axis, window);
    const tess_range wraps = tess_wraps_within(pairing, axis, range);
    for (int64_t wrap = wraps.start; wrap < wraps.stop; wrap++) {
      const int64_t shift = wrap * source->map->shape.dims[axis];
      const tess_range wanted = {range.start - shift, range.stop - shift};
      const tess_range parts = tess_side_parts_within(source, axis, wanted);
      for (int part = (int)parts.start; part < parts.stop; part++) {
        const tess_range had = tess_side_range(source, axis, part);
        given[part] += tess_least(had.stop, wanted.stop) - tess_most(had.start, wanted.start);
        most = tess_most(most, given[part]);
      }
    }
  }
  return most;
}

static load load_of_grids(const tess_pairing *pairing) {
  load most = {1, 1};
  for (int axis = 0; axis < pairing->source.map->shape.ndim; axis++) {
    const bool windowed = pairing->target.map->windows[axis].starts != NULL;
    most.given = times(most.given, windowed ? most_given_to_windows(pairing, axis)
                                            : widest_part(&pairing->source, axis));
    most.taken = times(most.taken, widest_part(&pairing->target, axis));
  }
  return most;
}

typedef struct tally {
  int64_t *given, *taken; /* by tile */
} tally;

static bool count_cell(void *argument, const tess_cell *cell) {
  const tally *sums = argument;
  const int64_t count = tess_shape_count(cell->shape);
  sums->given[cell->source] = plus(sums->given[cell->source], count);
  sums->taken[cell->target] = plus(sums->taken[cell->target], count);
  return true;
}

static int64_t *tally_for(const tess_side *side) {
  return TESS_NEW(int64_t, side->mesh ? side->mesh->device_count : side->map->list->count);
}

static int64_t most_of_a_rank(const tess_side *side, const int64_t *by_tile) {
  int64_t most = 0;
  for (int rank = 0; rank < side->map->rank_count; rank++) {
    int64_t sum = 0;
    for (int64_t i = 0; i < tess_side_place_count(side, rank); i++) {
      sum = plus(sum, by_tile[tess_side_place(side, rank, i).tile]);
    }
    most = tess_most(most, sum);
  }
  return most;
}

/* Counts the cells of each listed tile. One that crosses many tiles of a grid is not walked: every
 * grid tile is charged with the most of it that one could hold. */
static load load_of_lists(const tess_pairing *pairing) {
  enum { MOST_WALKED = 16 };
  const bool by_target = !pairing->target.mesh;
  const tess_side *other = by_target ? &pairing->source : &pairing->target;
  const tess_tile_list *list = (by_target ? &pairing->target : &pairing->source)->map->list;
  const bool plain_grid = other->mesh && !other->map->windowed;
  tess_shape widest = other->map->shape;
  for (int axis = 0; plain_grid && axis < widest.ndim; axis++) {
    widest.dims[axis] = widest_part(other, axis);
  }

  TESS_AUTO_FREE int64_t *given = tally_for(&pairing->source);
  TESS_AUTO_FREE int64_t *taken = tally_for(&pairing->target);
  tally sums = {given, taken};
  int64_t charged = 0;
  for (int64_t tile = 0; tile < list->count; tile++) {
    const tess_box *box = &list->tiles[tile];
    if (!plain_grid || tess_side_reach(other, box) <= MOST_WALKED) {
      (by_target ? tess_cells_of_target : tess_cells_of_source)(pairing, tile, count_cell, &sums);
      continue;
    }
    int64_t largest = 1;
    for (int axis = 0; axis < widest.ndim; axis++) {
      largest *= tess_least(box->shape.dims[axis], widest.dims[axis]);
    }
    charged = plus(charged, largest);
    (by_target ? taken : given)[tile] = tess_shape_count(box->shape);
  }
  return (load){plus(most_of_a_rank(&pairing->source, given), by_target ? charged : 0),
                plus(most_of_a_rank(&pairing->target, taken), by_target ? 0 : charged)};
}

/* How much of a target tile one replica reduces. On one mesh, each cell is shared by at least the
 * replicas that differ in a source's term or replica digits, and no share is more than an eighth
 * and one element over the mean. */
static int64_t most_shared(const tess_pairing *pairing, int64_t tile) {
  const tess_side *source = &pairing->source;
  if (!pairing->one_mesh || pairing->target.map->windowed) return tile;
  tess_digits sharers = {.span = 1};
  tess_digits_take(&sharers, &pairing->target.replicas, source->terms.mask | source->replicas.mask);
  const int64_t mean = tess_divide_up(tile, sharers.span);
  const int cells = source->mesh->device_count / source->terms.span;
  return tess_least(tile, mean + tess_divide_up(mean, 8) + cells);
}

void tess_pairing_busiest(const tess_pairing *pairing, int64_t busiest[2]) {
  const bool grids = pairing->source.mesh && pairing->target.mesh;
  const load most = grids ? load_of_grids(pairing) : load_of_lists(pairing);
  const int64_t reduced = pairing->shared ? most_shared(pairing, most.taken) : most.taken;
  const bool sends = pairing->pattern > TESS_PATTERN_LOCAL;
  busiest[0] = plus(sends ? most.given : 0, times(reduced, pairing->source.terms.span));
  busiest[1] = pairing->shared ? most.taken : 0; /* each element is either sent or received */
}
