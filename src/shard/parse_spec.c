/* Reads meshes, such as "data=-1,model=2", and specs, such as "data[3,1],_ partial(model,max)". */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "core/shape.h"
#include "core/status.h"
#include "shard/parse.h"

static tess_status check_axis_name(const tess_mesh_axes *earlier, const char *name) {
  static const char *const reserved[] = {"_", "partial", "sum", "max", "min"};
  for (int i = 0; i < TESS_COUNT(reserved); i++) {
    if (strcmp(name, reserved[i]) != 0) continue;
    return tess_fail(TESS_ERROR_ARGUMENT, "\"%s\" has a meaning in specs, so it names no axis",
                     name);
  }
  for (int axis = 0; axis < earlier->count; axis++) {
    if (strcmp(name, earlier->names[axis]) != 0) continue;
    return tess_fail(TESS_ERROR_ARGUMENT, "axis \"%s\" is named twice", name);
  }
  return TESS_OK;
}

static tess_status scan_mesh_axis(tess_scanner *scanner, tess_mesh_axes *axes) {
  char *name = axes->names[axes->count];
  TESS_TRY(tess_scan_name(scanner, "an axis such as data=2", name, TESS_MESH_NAME_BYTES));
  TESS_TRY(check_axis_name(axes, name));
  TESS_TRY(tess_scan_expect(scanner, '=', "\"=\" and a size"));
  const int sign = tess_scan_mark(scanner, '-') ? -1 : 1;
  int64_t size;
  TESS_TRY(tess_scan_number(scanner, "a size", &size));
  size *= sign;
  if (size != -1 && (size < 1 || size > INT_MAX)) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "axis \"%s\" has size %" PRId64 ": a size is 1 to %d, or -1 for the rest",
                     name, size, INT_MAX);
  }
  for (int axis = 0; size == -1 && axis < axes->count; axis++) {
    if (axes->sizes[axis] == -1) return tess_fail(TESS_ERROR_ARGUMENT, "only one size may be -1");
  }
  axes->sizes[axes->count++] = (int)size;
  return TESS_OK;
}

tess_status tess_scan_mesh_axes(tess_scanner *scanner, tess_mesh_axes *axes) {
  *axes = (tess_mesh_axes){0};
  do {
    if (axes->count == TESS_MAX_MESH_AXES) {
      return tess_fail(TESS_ERROR_ARGUMENT, "a mesh has at most %d axes", TESS_MAX_MESH_AXES);
    }
    TESS_TRY(scan_mesh_axis(scanner, axes));
  } while (tess_scan_mark(scanner, ','));
  return TESS_OK;
}

static tess_mesh *scan_mesh(tess_scanner *scanner, tess_devices devices) {
  tess_mesh_axes axes;
  TESS_TRY_HANDLE(tess_scan_mesh_axes(scanner, &axes));
  TESS_TRY_HANDLE(tess_scan_expect(scanner, '\0', "\",\" or the end"));
  TESS_TRY_HANDLE(tess_devices_check(&devices));
  return tess_mesh_make(&axes, devices);
}

tess_mesh *tess_mesh_parse(const char *axes, const int *devices, int device_count, int rank_count) {
  tess_scanner scanner = {axes, axes};
  tess_mesh *mesh =
      scan_mesh(&scanner, (tess_devices){devices, devices ? device_count : 0, rank_count});
  if (!mesh) tess_scan_blame(&scanner, "mesh");
  return mesh;
}

typedef struct spec_reader {
  tess_scanner *scanner;
  tess_sharding draft;
  uint32_t used; /* mesh axes */
  int64_t *cuts[TESS_MAX_DIMS];
} spec_reader;

static tess_status scan_used_axis(spec_reader *reader, const char *what, int *axis) {
  char name[TESS_MESH_NAME_BYTES];
  TESS_TRY(tess_scan_name(reader->scanner, what, name, sizeof name));
  *axis = tess_mesh_find_axis(reader->draft.spec.mesh, name);
  if (*axis < 0) return tess_passed_null();
  if (reader->used >> *axis & 1) {
    return tess_fail(TESS_ERROR_ARGUMENT, "mesh axis \"%s\" is used twice", name);
  }
  reader->used |= 1U << *axis;
  return TESS_OK;
}

static tess_status scan_tile_sizes(spec_reader *reader, int axis) {
  tess_split *split = &reader->draft.spec.splits[axis];
  const int parts = tess_split_parts(reader->draft.spec.mesh, split);
  int64_t *cuts = reader->cuts[axis] = TESS_NEW(int64_t, (int64_t)parts + 1);
  int64_t count = 0;
  do {
    int64_t size;
    TESS_TRY(tess_scan_number(reader->scanner, "a tile size", &size));
    if (count++ >= parts) continue;
    if (size > TESS_MAX_ELEMENTS - cuts[count - 1]) {
      return tess_fail(TESS_ERROR_ARGUMENT, "the tile sizes of axis %d add up to more than 2^59",
                       axis);
    }
    cuts[count] = cuts[count - 1] + size;
  } while (tess_scan_mark(reader->scanner, ','));
  TESS_TRY(tess_scan_expect(reader->scanner, ']', "\",\" or \"]\""));
  if (count != parts) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "axis %d is cut into %d parts, but %" PRId64 " tile sizes are given", axis,
                     parts, count);
  }
  split->cuts = cuts;
  reader->draft.shape.dims[axis] = cuts[parts];
  return TESS_OK;
}

static tess_status scan_entry(spec_reader *reader, int axis) {
  if (axis == TESS_MAX_DIMS) {
    return tess_fail(TESS_ERROR_ARGUMENT, "it has more than %d entries, the most axes of an array",
                     TESS_MAX_DIMS);
  }
  reader->draft.shape.dims[axis] = -1;
  if (tess_scan_keyword(reader->scanner, "_")) return TESS_OK;
  tess_split *split = &reader->draft.spec.splits[axis];
  do {
    int mesh_axis;
    TESS_TRY(
        scan_used_axis(reader, split->count ? "a mesh axis" : "a mesh axis or \"_\"", &mesh_axis));
    split->axes[split->count++] = (int8_t)mesh_axis;
  } while (tess_scan_mark(reader->scanner, '*'));
  reader->draft.shape.ndim = axis + 1;
  return tess_scan_mark(reader->scanner, '[') ? scan_tile_sizes(reader, axis) : TESS_OK;
}

static bool scan_reduction(tess_scanner *scanner, tess_reduction *reduction) {
  static const char *const names[] = {[TESS_SUM] = "sum", [TESS_MAX] = "max", [TESS_MIN] = "min"};
  for (int i = 0; i < TESS_COUNT(names); i++) {
    if (!tess_scan_keyword(scanner, names[i])) continue;
    *reduction = (tess_reduction)i;
    return true;
  }
  return false;
}

static tess_status scan_partial(spec_reader *reader) {
  tess_spec *spec = &reader->draft.spec;
  TESS_TRY(tess_scan_expect(reader->scanner, '(', "\"(\" after partial"));
  do {
    if (spec->partial && scan_reduction(reader->scanner, &spec->reduction)) break;
    int axis;
    if (scan_used_axis(reader, "a mesh axis", &axis) != TESS_OK) {
      return tess_fail_within("partial takes mesh axes and then sum, max or min");
    }
    spec->partial |= 1U << axis;
  } while (tess_scan_mark(reader->scanner, ',') || tess_scan_mark(reader->scanner, '*'));
  return tess_scan_expect(reader->scanner, ')', "\")\" to close partial");
}

static tess_status scan_entries(spec_reader *reader, char closer) {
  tess_scanner *scanner = reader->scanner;
  bool partial = tess_scan_keyword(scanner, "partial");
  bool more = !partial && !tess_scan_sees(scanner, closer);
  for (int axis = 0; more; axis++) {
    TESS_TRY(scan_entry(reader, axis));
    more = tess_scan_mark(scanner, ',');
    partial = tess_scan_keyword(scanner, "partial");
    more &= !partial;
  }
  if (partial) TESS_TRY(scan_partial(reader));
  return tess_scan_expect(scanner, closer,
                          partial ? "the spec's end" : "\",\", \"partial(...)\" or the spec's end");
}

/* Tile sizes fix the extent, though an even split may give the same, to catch a wrong sum. */
tess_sharding *tess_scan_spec(tess_scanner *scanner, const tess_mesh *mesh, char closer) {
  spec_reader reader = {scanner, {.kind = TESS_SHARDING_NAMED, .spec.mesh = mesh}};
  tess_sharding *sharding =
      scan_entries(&reader, closer) == TESS_OK ? tess_sharding_make(&reader.draft) : NULL;
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) free(reader.cuts[axis]);
  return sharding;
}

tess_sharding *tess_spec_parse(const tess_mesh *mesh, const char *spec) {
  tess_scanner scanner = {spec, spec};
  tess_sharding *sharding = tess_scan_spec(&scanner, mesh, '\0');
  if (!sharding) tess_scan_blame(&scanner, "spec");
  return sharding;
}
