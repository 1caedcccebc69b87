/* Meshes and their device lists. */
#include "shard/mesh.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "core/status.h"

tess_status tess_rank_check(int64_t rank, int rank_count) {
  if (rank >= 0 && rank < rank_count) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "device %" PRId64 " is out of range: the ranks are 0 to %d",
                   rank, rank_count - 1);
}

tess_status tess_devices_check(tess_devices *devices) {
  if (!devices->ranks) {
    if (devices->count != 0 && devices->count != devices->rank_count) {
      return tess_fail(TESS_ERROR_ARGUMENT, "a list of %" PRId64 " devices is NULL",
                       devices->count);
    }
    devices->count = devices->rank_count;
    return TESS_OK;
  }
  if (devices->count < 1) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a device list needs at least 1 device, not %" PRId64,
                     devices->count);
  }
  TESS_AUTO_FREE bool *named = TESS_NEW(bool, devices->rank_count);
  for (int64_t i = 0; i < devices->count; i++) {
    const int rank = devices->ranks[i];
    TESS_TRY(tess_rank_check(rank, devices->rank_count));
    if (named[rank]) return tess_fail(TESS_ERROR_ARGUMENT, "device %d is named twice", rank);
    named[rank] = true;
  }
  return TESS_OK;
}

/* Gives an axis of size -1 what the others leave of the ranks. */
static tess_status fit_sizes(int *sizes, int axis_count, int ranks) {
  int *open = NULL;
  double product = 1;
  for (int axis = 0; axis < axis_count; axis++) {
    if (sizes[axis] == -1) open = &sizes[axis];
    if (sizes[axis] != -1) product *= sizes[axis];
  }
  if (open && product <= ranks && ranks % (int)product == 0) {
    *open = ranks / (int)product;
    return TESS_OK;
  }
  if (!open && product == ranks) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "it does not fit %d rank%s: it needs %s%.0f", ranks,
                   ranks == 1 ? "" : "s", open ? "a multiple of " : "", product);
}

tess_mesh *tess_mesh_make(const tess_mesh_axes *axes, tess_devices devices) {
  const int count = (int)devices.count;
  tess_mesh_axes fitted = *axes;
  TESS_TRY_HANDLE(fit_sizes(fitted.sizes, fitted.count, count));

  tess_mesh *mesh =
      tess_allocate(1, sizeof *mesh + ((size_t)count + (size_t)devices.rank_count) * sizeof(int));
  mesh->handle = tess_handle_make(free);
  mesh->axis_count = fitted.count;
  memcpy(mesh->names, fitted.names, sizeof mesh->names);
  for (int axis = fitted.count - 1, stride = 1; axis >= 0; stride *= fitted.sizes[axis--]) {
    mesh->sizes[axis] = fitted.sizes[axis];
    mesh->strides[axis] = stride;
  }
  mesh->device_count = count;
  mesh->rank_count = devices.rank_count;
  mesh->devices = (int *)(mesh + 1);
  mesh->positions = mesh->devices + count;
  mesh->in_order = true;
  for (int rank = 0; rank < mesh->rank_count; rank++) mesh->positions[rank] = -1;
  for (int position = 0; position < count; position++) {
    const int rank = devices.ranks ? devices.ranks[position] : position;
    mesh->devices[position] = rank;
    mesh->positions[rank] = position;
    mesh->in_order &= rank == position;
  }
  mesh->devices_hash = XXH3_64bits(mesh->devices, (size_t)count * sizeof(int));
  mesh->hash = XXH3_64bits_withSeed(mesh->sizes, sizeof mesh->sizes, mesh->devices_hash);
  return mesh;
}

bool tess_mesh_same_devices(const tess_mesh *a, const tess_mesh *b) {
  if (a->devices_hash != b->devices_hash || a->device_count != b->device_count) return false;
  return a == b || (a->in_order && b->in_order) ||
         memcmp(a->devices, b->devices, (size_t)a->device_count * sizeof(int)) == 0;
}

bool tess_mesh_same_ranks(const tess_mesh *a, const tess_mesh *b) {
  if (a->device_count != b->device_count) return false;
  if (a == b || a->device_count == a->rank_count) return true;
  for (int position = 0; position < a->device_count; position++) {
    if (b->positions[a->devices[position]] < 0) return false;
  }
  return true;
}

bool tess_mesh_same(const tess_mesh *a, const tess_mesh *b) {
  return a == b || (a->hash == b->hash && memcmp(a->sizes, b->sizes, sizeof a->sizes) == 0 &&
                    tess_mesh_same_devices(a, b));
}

bool tess_mesh_locate(const tess_mesh *mesh, int rank, int *coordinates) {
  int position = mesh->positions[rank];
  if (position < 0) return false;
  for (int axis = mesh->axis_count - 1; axis >= 0; axis--) {
    coordinates[axis] = position % mesh->sizes[axis];
    position /= mesh->sizes[axis];
  }
  return true;
}

int tess_mesh_span(const tess_mesh *mesh, uint32_t axes) {
  int span = 1;
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    if (axes >> axis & 1) span *= mesh->sizes[axis];
  }
  return span;
}

int tess_mesh_find_axis(const tess_mesh *mesh, const char *name) {
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    if (strcmp(mesh->names[axis], name) == 0) return axis;
  }
  char listed[TESS_MAX_MESH_AXES * (TESS_MESH_NAME_BYTES + 2)] = "";
  for (int axis = 0, length = 0; axis < mesh->axis_count; axis++) {
    length += snprintf(listed + length, sizeof listed - (size_t)length, "%s%s", axis ? ", " : "",
                       mesh->names[axis]);
  }
  tess_fail(TESS_ERROR_ARGUMENT, "the mesh has no axis \"%s\"; its axes are %s", name, listed);
  return -1;
}
