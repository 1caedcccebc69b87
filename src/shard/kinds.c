/* Single, opaque and even shardings, and the meshes that they lower to. */
#include "shard/kinds.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/integer.h"
#include "core/shape.h"
#include "core/status.h"

tess_status tess_placement_check(tess_placement *placement) {
  TESS_TRY(tess_memory_kind_check(placement->memory_kind));
  return tess_devices_check(&placement->devices);
}

static tess_sharding *make_on(tess_sharding *draft, const tess_mesh_axes *axes,
                              tess_placement placement) {
  TESS_AUTO(tess_mesh) mesh = tess_mesh_make(axes, placement.devices);
  draft->spec.mesh = mesh;
  draft->spec.memory_kind = placement.memory_kind;
  return tess_sharding_make(draft);
}

tess_sharding *tess_make_on_list(tess_sharding *draft, tess_placement placement) {
  return make_on(draft, &(tess_mesh_axes){1, {-1}, {"ranks"}}, placement);
}

/* The mesh has no axis of size 1 that it can do without, so that a grid with one real axis is the
 * same mesh as that of all ranks. */
tess_sharding *tess_make_on_grid(tess_sharding *draft, const int *parts, tess_placement placement) {
  tess_mesh_axes axes = {0};
  int replicas = (int)placement.devices.count;
  for (int axis = 0; axis < draft->shape.ndim; axis++) {
    if (parts[axis] <= 1) continue;
    draft->spec.splits[axis].count = 1;
    draft->spec.splits[axis].axes[0] = (int8_t)axes.count;
    snprintf(axes.names[axes.count], TESS_MESH_NAME_BYTES, "axis%d", axis);
    axes.sizes[axes.count++] = parts[axis];
    replicas /= parts[axis];
  }
  if (replicas > 1 || axes.count == 0) {
    snprintf(axes.names[axes.count], TESS_MESH_NAME_BYTES, "replica");
    axes.sizes[axes.count++] = replicas;
  }
  return make_on(draft, &axes, placement);
}

tess_sharding *tess_make_single(tess_placement placement) {
  TESS_TRY_HANDLE(tess_placement_check(&placement));
  return tess_make_on_list(&(tess_sharding){.kind = TESS_SHARDING_SINGLE}, placement);
}

tess_sharding *tess_make_opaque(tess_placement placement) {
  TESS_TRY_HANDLE(tess_placement_check(&placement));
  tess_sharding draft = {.kind = TESS_SHARDING_OPAQUE, .form = TESS_FORM_OPAQUE};
  return tess_make_on_list(&draft, placement);
}

static tess_status count_even_parts(tess_shape shape, tess_shape shard, int devices, int *parts) {
  if (shard.ndim != shape.ndim) {
    return tess_fail(TESS_ERROR_ARGUMENT, "they have %d and %d axes", shape.ndim, shard.ndim);
  }
  int64_t tiles = 1;
  for (int axis = 0; axis < shape.ndim; axis++) {
    const int64_t extent = shape.dims[axis], width = shard.dims[axis];
    if (width != extent && (width == 0 || width > extent || extent % width != 0)) {
      return tess_fail(TESS_ERROR_ARGUMENT, "%" PRId64 " does not divide %" PRId64 " on axis %d",
                       width, extent, axis);
    }
    const int64_t along = width == extent ? 1 : extent / width;
    tiles *= along;
    parts[axis] = (int)tess_least(along, devices);
  }
  if (devices % tiles == 0) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "%" PRId64 " tiles cannot be assigned equally to %d device%s", tiles, devices,
                   devices == 1 ? "" : "s");
}

tess_sharding *tess_make_even(tess_shape shape, tess_shape shard, tess_placement placement) {
  TESS_TRY_HANDLE(tess_shape_check(shape));
  TESS_TRY_HANDLE(tess_shape_check(shard));
  TESS_TRY_HANDLE(tess_placement_check(&placement));
  int parts[TESS_MAX_DIMS] = {0};
  if (count_even_parts(shape, shard, (int)placement.devices.count, parts) != TESS_OK) {
    tess_fail_within("shape %s in even shards of %s", tess_shape_text(shape).text,
                     tess_shape_text(shard).text);
    return NULL;
  }
  tess_sharding draft = {.kind = TESS_SHARDING_EVEN, .shape = shape};
  return tess_make_on_grid(&draft, parts, placement);
}
