/* Lays out each rank's buffer on one side of a simulated move. */
#include "core/layout.h"
#include "core/shape.h"
#include "shard/simulation.h"

static void reserve(memory *buffer, int64_t size, tess_shape row_major) {
  const tess_layout layout = tess_layout_row_major(row_major);
  for (int axis = 0; axis < row_major.ndim; axis++) buffer->strides[axis] = layout.strides[axis];
  buffer->size = size;
  buffer->elements = TESS_NEW(int64_t, size);
  buffer->values = TESS_NEW(int64_t, size);
  buffer->writes = TESS_NEW(int, size);
  for (int64_t slot = 0; slot < size; slot++) buffer->elements[slot] = -1;
}

static void place(memory *buffer, tess_shape shape, const tess_placed_box *placed,
                  const tess_windows *windows) {
  const tess_box *box = &placed->box;
  for (int64_t i = 0; i < tess_shape_count(box->shape); i++) {
    int64_t slot = placed->offset, element = 0, rest = i, unit = 1;
    bool inside = true;
    for (int axis = shape.ndim - 1; axis >= 0; axis--) {
      const int64_t extent = shape.dims[axis], local = rest % box->shape.dims[axis];
      int64_t index = box->origin[axis] + local;
      if (windows[axis].periodic && extent > 0) index = (index % extent + extent) % extent;
      inside &= index >= 0 && index < extent;
      slot += local * buffer->strides[axis];
      element += index * unit;
      unit *= extent;
      rest /= box->shape.dims[axis];
    }
    buffer->elements[slot] = inside ? element : -1;
  }
}

static int part_of(const tess_spec *spec, int axis, int rank) {
  int coordinates[TESS_MAX_MESH_AXES], part = 0;
  tess_mesh_locate(spec->mesh, rank, coordinates);
  for (int i = 0; i < spec->splits[axis].count; i++) {
    const int8_t along = spec->splits[axis].axes[i];
    part = part * spec->mesh->sizes[along] + coordinates[along];
  }
  return part;
}

holding *hold_windows(drawn_sharding drawn, tess_shape shape, const tess_windows *windows) {
  holding *side = TESS_NEW(holding, 1);
  side->drawn = drawn;
  side->map = tess_tile_map_of(drawn.sharding, shape);
  for (int axis = 0; axis < shape.ndim; axis++) {
    const tess_windows *along = &windows[axis];
    if (!along->starts) continue;
    tess_tile_map_set_windows(side->map, axis, along->starts, along->stops, along->periodic);
  }
  for (int rank = 0; rank < side->map->rank_count; rank++) {
    tess_placed_box tile = {0};
    if (!tess_sharding_box(drawn.sharding, shape, rank, &tile.box)) continue;
    for (int axis = 0; axis < shape.ndim; axis++) {
      if (!windows[axis].starts) continue;
      const int part = part_of(&drawn.sharding->spec, axis, rank);
      tile.box.origin[axis] = windows[axis].starts[part];
      tile.box.shape.dims[axis] = windows[axis].stops[part] - windows[axis].starts[part];
    }
    reserve(&side->ranks[rank], tess_shape_count(tile.box.shape), tile.box.shape);
    place(&side->ranks[rank], shape, &tile, windows);
  }
  return side;
}

static const tess_windows no_windows[TESS_MAX_DIMS];

holding *hold_sharding(drawn_sharding drawn, tess_shape shape) {
  return hold_windows(drawn, shape, no_windows);
}

/* Each box has the room of a whole array, under the array's strides. */
holding *hold_list(tess_shape shape, tess_placed_box *boxes, int count, int rank_count) {
  holding *side = TESS_NEW(holding, 1);
  side->drawn.terms = 1;
  int64_t sizes[DRAW_MAX_RANKS] = {0};
  for (int i = 0; i < count; i++) {
    boxes[i].offset = sizes[boxes[i].rank];
    sizes[boxes[i].rank] += tess_shape_count(shape);
  }
  for (int rank = 0; rank < rank_count; rank++) reserve(&side->ranks[rank], sizes[rank], shape);
  for (int i = 0; i < count; i++) place(&side->ranks[boxes[i].rank], shape, &boxes[i], no_windows);
  side->map = tess_tile_map_from_boxes(shape, boxes, count, rank_count);
  return side;
}
