/* Bounds the elements that any one rank exchanges with others, without making any rank's plan. */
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
  const bool is_even = !side->map->sharding->spec.splits[axis].cuts;
  int64_t widest = 0;
  for (int part = 0; part < (is_even ? 1 : side->parts[axis].span); part++) {
    const tess_range range = tess_side_range(side, axis, part);
    widest = tess_most(widest, range.stop - range.start);
  }
  return widest;
}

static int64_t overlap_of(tess_range a, tess_range b) {
  return tess_most(0, tess_least(a.stop, b.stop) - tess_most(a.start, b.start));
}

/* Adds up what each source part gives to a window, which may be an index more than once. */
static void give_to_window(const tess_pairing *pairing, int axis, tess_range window,
                           int64_t *given) {
  const tess_side *source = &pairing->source;
  const tess_range wraps = tess_wraps_within(pairing, axis, window);
  for (int64_t wrap = wraps.start; wrap < wraps.stop; wrap++) {
    const int64_t shift = wrap * source->map->shape.dims[axis];
    const tess_range wanted = {window.start - shift, window.stop - shift};
    const tess_range parts = tess_side_parts_within(source, axis, wanted);
    for (int part = (int)parts.start; part < parts.stop; part++) {
      given[part] += overlap_of(tess_side_range(source, axis, part), wanted);
    }
  }
}

/* The load along one axis: `whole`, and `beyond` the overlap of a rank's own two parts. */
static void measure_windows(const tess_pairing *pairing, int axis, load *whole, load *beyond) {
  const tess_side *source = &pairing->source, *target = &pairing->target;
  const tess_digits *parts = &source->parts[axis], *windows = &target->parts[axis];
  const bool alike = pairing->one_mesh && source->terms.span == 1 &&
                     parts->count == windows->count && tess_digits_lead(parts, windows);
  TESS_AUTO_FREE int64_t *given = TESS_NEW(int64_t, parts->span);
  for (int i = 0; i < windows->span; i++) {
    give_to_window(pairing, axis, tess_side_range(target, axis, i), given);
  }
  *whole = *beyond = (load){0};
  for (int i = 0; i < tess_most(parts->span, windows->span); i++) {
    const tess_range window =
        i < windows->span ? tess_side_range(target, axis, i) : (tess_range){0};
    const load own = {i < parts->span ? given[i] : 0, window.stop - window.start};
    const int64_t kept = alike ? overlap_of(tess_side_range(source, axis, i), window) : 0;
    *whole = (load){tess_most(whole->given, own.given), tess_most(whole->taken, own.taken)};
    *beyond = (load){tess_most(beyond->given, own.given - kept),
                     tess_most(beyond->taken, own.taken - kept)};
  }
}

/* A halo is a thin shell around what a rank keeps, so it is bounded by its faces. */
static load load_of_windows(const tess_pairing *pairing) {
  load volume = {1, 1}, faces = {0, 0};
  for (int axis = 0; axis < pairing->source.map->shape.ndim; axis++) {
    load whole, beyond;
    measure_windows(pairing, axis, &whole, &beyond);
    faces.given = plus(times(faces.given, whole.given), times(volume.given, beyond.given));
    faces.taken = plus(times(faces.taken, whole.taken), times(volume.taken, beyond.taken));
    volume = (load){times(volume.given, whole.given), times(volume.taken, whole.taken)};
  }
  return (load){tess_least(volume.given, faces.given), tess_least(volume.taken, faces.taken)};
}

static load load_of_grids(const tess_pairing *pairing) {
  if (pairing->target.map->windowed) return load_of_windows(pairing);
  load most = {1, 1};
  for (int axis = 0; axis < pairing->source.map->shape.ndim; axis++) {
    most.given *= widest_part(&pairing->source, axis);
    most.taken *= widest_part(&pairing->target, axis);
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
  busiest[0] = busiest[1] = 0;
  if (pairing->pattern <= TESS_PATTERN_LOCAL) return;
  const bool grids = pairing->source.mesh && pairing->target.mesh;
  const load most = grids ? load_of_grids(pairing) : load_of_lists(pairing);
  const int64_t reduced = pairing->shared ? most_shared(pairing, most.taken) : most.taken;
  busiest[0] = plus(most.given, times(reduced, pairing->source.terms.span));
  if (pairing->shared) busiest[1] = most.taken; /* each element is either sent or received */
}
