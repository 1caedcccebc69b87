/* Concrete shardings: placing the shards, and finding the grid that they form, if any. */
#include <inttypes.h>
#include <stdio.h>

#include "core/shape.h"
#include "core/status.h"
#include "shard/kinds.h"
#include "shard/tile_map.h"

/* The shards, in the order of their devices. */
typedef struct tiling {
  tess_shape shape;
  int count;
  tess_box *boxes;
} tiling;

typedef struct grid {
  int parts[TESS_MAX_DIMS];
  int64_t *cuts[TESS_MAX_DIMS];
  char flaw[192]; /* why the shards form no row-major grid, which may be no failure */
} grid;

static grid *grid_create(const tiling *shards) {
  grid *made = TESS_NEW(grid, 1);
  for (int axis = 0; axis < shards->shape.ndim; axis++) {
    made->cuts[axis] = TESS_NEW(int64_t, (int64_t)shards->count + 1);
  }
  return made;
}

static void grid_free(grid *cells) {
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) free(cells->cuts[axis]);
  free(cells);
}
TESS_DEFINE_AUTO(grid, grid_free)

static tess_status read_shard(tess_shape shape, tess_shards given, int index, tess_box *box) {
  TESS_TRY(tess_shape_check(given.shapes[index]));
  box->shape = tess_shape_of(given.shapes[index].ndim, given.shapes[index].dims);
  if (box->shape.ndim != shape.ndim) {
    return tess_fail(TESS_ERROR_ARGUMENT, "its shape %s has %d axes, not %d",
                     tess_shape_text(box->shape).text, box->shape.ndim, shape.ndim);
  }
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t origin = given.origins ? given.origins[(int64_t)index * shape.ndim + axis] : 0;
    box->origin[axis] = origin;
    if (origin >= 0 && origin <= shape.dims[axis] - box->shape.dims[axis]) continue;
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "its extent %" PRId64 " from index %" PRId64 " lies outside the %" PRId64
                     " of axis %d",
                     box->shape.dims[axis], origin, shape.dims[axis], axis);
  }
  return TESS_OK;
}

/* In a grid, the shards' extents along an axis add up to the array's once for each line of shards,
 * which tells how many parts the axis has. `spare` is what is left of the shard count. */
static bool count_parts(const tiling *shards, grid *cells, int *spare) {
  int *parts = cells->parts;
  *spare = shards->count;
  for (int axis = 0; axis < shards->shape.ndim; axis++) {
    const int64_t extent = shards->shape.dims[axis];
    parts[axis] = 1;
    if (extent == 0) continue;
    __extension__ __int128 sum = 0;
    for (int i = 0; i < shards->count; i++) sum += shards->boxes[i].shape.dims[axis];
    const int lines = sum % extent == 0 ? (int)(sum / extent) : 0;
    if (lines == 0 || shards->count % lines != 0 || *spare % (shards->count / lines) != 0) {
      snprintf(cells->flaw, sizeof cells->flaw,
               "along axis %d their extents add up to %.0f, which is not %" PRId64
               " for each line of a grid of %d",
               axis, (double)sum, extent, shards->count);
      return false;
    }
    parts[axis] = shards->count / lines;
    *spare /= parts[axis];
  }
  return true;
}

/* Finds the cuts of a row-major grid of known parts, in which each shard must fill its cell. */
static bool cut_in_order(const tiling *shards, grid *cells) {
  int stride = shards->count;
  for (int axis = 0; axis < shards->shape.ndim; axis++) {
    const int parts = cells->parts[axis];
    stride /= parts;
    for (int i = 0; i < shards->count; i++) {
      const int model = i / stride % parts * stride;
      const int64_t width = shards->boxes[i].shape.dims[axis];
      if (width == shards->boxes[model].shape.dims[axis]) continue;
      snprintf(cells->flaw, sizeof cells->flaw,
               "shards %d and %d would cover the same range of axis %d, but have extents "
               "%" PRId64 " and %" PRId64,
               model, i, axis, shards->boxes[model].shape.dims[axis], width);
      return false;
    }
    for (int part = 0; part < parts; part++) {
      const tess_box *model = &shards->boxes[(int64_t)part * stride];
      cells->cuts[axis][part + 1] = cells->cuts[axis][part] + model->shape.dims[axis];
    }
  }
  return true;
}

static bool find_row_major_grid(const tiling *shards, grid *cells) {
  int spare;
  if (!count_parts(shards, cells, &spare)) return false;
  if (cut_in_order(shards, cells)) return true;
  /* The spare shards are no replicas, but they may be parts of an axis of extent 0. */
  for (int axis = 0; axis < shards->shape.ndim; axis++) {
    if (shards->shape.dims[axis] != 0) continue;
    cells->parts[axis] = spare;
    if (cut_in_order(shards, cells)) return true;
    cells->parts[axis] = 1;
  }
  return cut_in_order(shards, cells);
}

/* The origin of an empty shard says nothing, so it may differ. */
static bool lies_in_order(const tiling *shards, const grid *cells) {
  int stride = shards->count;
  for (int axis = 0; axis < shards->shape.ndim; axis++) {
    stride /= cells->parts[axis];
    for (int i = 0; i < shards->count; i++) {
      const tess_box *box = &shards->boxes[i];
      const int64_t cut = cells->cuts[axis][i / stride % cells->parts[axis]];
      if (box->origin[axis] != cut && tess_shape_count(box->shape) > 0) return false;
    }
  }
  return true;
}

static int compare_ranges(const void *left, const void *right) {
  const tess_range *a = left, *b = right;
  return tess_index_compare((int64_t[]){a->start, a->stop}, (int64_t[]){b->start, b->stop}, 2);
}

static tess_range range_of(const tess_box *box, int axis) {
  return (tess_range){box->origin[axis], box->origin[axis] + box->shape.dims[axis]};
}

/* The parts of an axis that have one range. There are several only if it is empty. */
typedef struct equal_parts {
  tess_range range; /* first, for compare_ranges */
  int first, count;
} equal_parts;

/* Whether the shards' ranges lie end to end along an axis, once for each line of shards. If so,
 * `choices` takes the parts that each shard may have. */
static bool cut_by_origins(const tiling *shards, int axis, grid *cells, equal_parts *choices) {
  TESS_AUTO_FREE equal_parts *sets = TESS_NEW(equal_parts, shards->count);
  for (int i = 0; i < shards->count; i++) sets[i].range = range_of(&shards->boxes[i], axis);
  qsort(sets, (size_t)shards->count, sizeof *sets, compare_ranges);
  int distinct = 0;
  int lines = shards->count;
  for (int i = 0; i < shards->count; i++) {
    if (i == 0 || compare_ranges(&sets[i], &sets[distinct - 1]) != 0) sets[distinct++] = sets[i];
    equal_parts *set = &sets[distinct - 1];
    set->count++;
    if (set->range.start < set->range.stop) lines = set->count;
  }
  int parts = 0;
  for (equal_parts *set = sets; set < sets + distinct; set++) {
    if (set->count % lines != 0) return false;
    set->first = parts;
    set->count /= lines;
    for (; parts < set->first + set->count; parts++) {
      if (set->range.start != cells->cuts[axis][parts]) return false;
      cells->cuts[axis][parts + 1] = set->range.stop;
    }
  }
  cells->parts[axis] = parts;
  for (int i = 0; i < shards->count; i++) {
    const tess_range own = range_of(&shards->boxes[i], axis);
    choices[i] =
        *(equal_parts *)bsearch(&own, sets, (size_t)distinct, sizeof *sets, compare_ranges);
  }
  return parts > 0 && cells->cuts[axis][parts] == shards->shape.dims[axis];
}

/* The number of the `turn`-th cell that a shard may fill, or -1 if there are not so many. */
static int cell_of(const tiling *shards, const grid *cells, const equal_parts *choices, int turn) {
  int cell = 0;
  for (int axis = 0; axis < shards->shape.ndim; axis++) {
    const equal_parts *set = &choices[(int64_t)axis * shards->count];
    cell = cell * cells->parts[axis] + set->first + turn % set->count;
    turn /= set->count;
  }
  return turn == 0 ? cell : -1;
}

/* Whether the shards fill a grid, each cell equally often. If so, `ranks` are in its order. */
static bool find_shuffled_grid(const tiling *shards, const int *devices, grid *cells, int *ranks) {
  const int64_t count = shards->count;
  TESS_AUTO_FREE equal_parts *choices = TESS_NEW(equal_parts, count * shards->shape.ndim);
  int replicas = shards->count;
  for (int axis = 0; axis < shards->shape.ndim; axis++) {
    if (!cut_by_origins(shards, axis, cells, choices + axis * count)) return false;
    if (replicas % cells->parts[axis] != 0) return false;
    replicas /= cells->parts[axis];
  }
  TESS_AUTO_FREE int *turns = TESS_NEW(int, count); /* by the first cell of those alike */
  for (int i = 0; i < count; i++) {
    const int turn = turns[cell_of(shards, cells, choices + i, 0)]++;
    const int cell = cell_of(shards, cells, choices + i, turn / replicas);
    if (cell < 0) return false;
    ranks[cell * replicas + turn % replicas] = devices[i];
  }
  return true;
}

static tess_status check_cover(const tiling *shards) {
  TESS_AUTO_FREE tess_placed_box *placed = TESS_NEW(tess_placed_box, shards->count);
  for (int i = 0; i < shards->count; i++) placed[i] = (tess_placed_box){shards->boxes[i], i};
  TESS_AUTO(tess_tile_map)
  map = tess_tile_map_from_boxes(shards->shape, placed, shards->count, shards->count);
  const tess_tile_list *list = map->list;
  int64_t one = 0, other = 0;
  if (tess_tile_list_overlaps(list, &one, &other)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "shards %d and %d overlap in part",
                     list->holders[list->tile_starts[one]].rank,
                     list->holders[list->tile_starts[other]].rank);
  }
  const int64_t covered = tess_tile_list_elements(list);
  if (covered == tess_shape_count(shards->shape)) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "the shards leave a gap: they cover %" PRId64 " of %" PRId64 " elements",
                   covered, tess_shape_count(shards->shape));
}

static tess_sharding *make_on_cells(tess_sharding *draft, const grid *cells,
                                    tess_placement placement) {
  for (int axis = 0; axis < draft->shape.ndim; axis++) {
    if (cells->parts[axis] > 1) draft->spec.splits[axis].cuts = cells->cuts[axis];
  }
  return tess_make_on_grid(draft, cells->parts, placement);
}

/* Of shards whose origins are not those of a row-major grid. */
static tess_sharding *make_placed(const tiling *shards, tess_placement placement) {
  TESS_TRY_HANDLE(check_cover(shards));
  TESS_AUTO_FREE int *devices = TESS_NEW(int, shards->count);
  for (int i = 0; i < shards->count; i++) {
    devices[i] = placement.devices.ranks ? placement.devices.ranks[i] : i;
  }
  tess_sharding draft = {
      .kind = TESS_SHARDING_CONCRETE, .shape = shards->shape, .devices = devices, .placed = true};
  TESS_AUTO(grid) cells = grid_create(shards);
  TESS_AUTO_FREE int *ranks = TESS_NEW(int, shards->count);
  if (find_shuffled_grid(shards, devices, cells, ranks)) {
    placement.devices.ranks = ranks;
    return make_on_cells(&draft, cells, placement);
  }
  draft.form = TESS_FORM_IRREGULAR;
  draft.boxes = shards->boxes;
  return tess_make_on_list(&draft, placement);
}

static tess_sharding *make_concrete(tess_shape shape, tess_shards given, tess_placement placement) {
  if (given.count != placement.devices.count) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "there are %" PRId64 " shard shapes for %" PRId64 " devices", given.count,
                       placement.devices.count);
  }
  if (!given.shapes) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "the shard shapes are NULL");
  TESS_AUTO_FREE tess_box *boxes = TESS_NEW(tess_box, given.count);
  const tiling shards = {shape, (int)given.count, boxes};
  for (int i = 0; i < shards.count; i++) {
    if (read_shard(shape, given, i, &boxes[i]) == TESS_OK) continue;
    tess_fail_within("shard %d", i);
    return NULL;
  }
  TESS_AUTO(grid) cells = grid_create(&shards);
  const bool row_major = find_row_major_grid(&shards, cells);
  if (given.origins && !(row_major && lies_in_order(&shards, cells))) {
    return make_placed(&shards, placement);
  }
  if (!row_major) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "without origins the shards must form a row-major grid, but %s",
                       cells->flaw);
  }
  tess_sharding draft = {.kind = TESS_SHARDING_CONCRETE, .shape = shape};
  return make_on_cells(&draft, cells, placement);
}

tess_sharding *tess_make_concrete(tess_shape shape, tess_shards shards, tess_placement placement) {
  TESS_TRY_HANDLE(tess_shape_check(shape));
  TESS_TRY_HANDLE(tess_placement_check(&placement));
  tess_sharding *sharding = make_concrete(shape, shards, placement);
  if (!sharding) tess_fail_within("a concrete sharding of shape %s", tess_shape_text(shape).text);
  return sharding;
}
