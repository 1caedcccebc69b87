/* Writes the text form of a sharding. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "core/status.h"
#include "shard/sharding.h"

static void write_list(FILE *out, const int64_t *numbers, int count) {
  fputc('[', out);
  for (int i = 0; i < count; i++) fprintf(out, "%s%" PRId64, i ? "," : "", numbers[i]);
  fputc(']', out);
}

/* Even shardings list one shard, and concrete ones each device's. */
static void write_shards(FILE *out, const tess_sharding *sharding, const char *kind, int count) {
  const tess_shape shape = sharding->shape;
  fprintf(out, "%s(", kind);
  write_list(out, shape.dims, shape.ndim);
  for (int i = 0; i < count; i++) {
    tess_box box;
    tess_sharding_box(sharding, shape, sharding->devices[i], &box);
    fputs(i ? ", " : "; ", out);
    write_list(out, box.shape.dims, shape.ndim);
    if (!sharding->placed) continue;
    fputc('@', out);
    write_list(out, box.origin, shape.ndim);
  }
  fputc(')', out);
}

/* `extent` is negative if the split suits any extent. */
static void write_split(FILE *out, const tess_mesh *mesh, const tess_split *split, int64_t extent) {
  if (split->count == 0) fputc('_', out);
  for (int i = 0; i < split->count; i++) {
    fprintf(out, "%s%s", i ? "*" : "", mesh->names[split->axes[i]]);
  }
  if (extent < 0) return;
  const int parts = tess_split_parts(mesh, split);
  for (int part = 0; part < parts; part++) {
    const tess_range range = tess_split_range(mesh, split, extent, part);
    fprintf(out, "%c%" PRId64, part ? ',' : '[', range.stop - range.start);
  }
  fputc(']', out);
}

static void write_partial(FILE *out, const tess_spec *spec) {
  static const char *const endings[] = {
      [TESS_SUM] = ")", [TESS_MAX] = ",max)", [TESS_MIN] = ",min)"};
  const char *before = " partial(";
  for (int axis = 0; axis < spec->mesh->axis_count; axis++) {
    if (!(spec->partial >> axis & 1)) continue;
    fprintf(out, "%s%s", before, spec->mesh->names[axis]);
    before = ",";
  }
  fputs(endings[spec->reduction], out);
}

static void write_named(FILE *out, const tess_sharding *sharding) {
  const tess_spec *spec = &sharding->spec;
  const tess_mesh *mesh = spec->mesh;
  for (int axis = 0; axis < mesh->axis_count; axis++) {
    fprintf(out, "%s%s=%d", axis ? "," : "named(", mesh->names[axis], mesh->sizes[axis]);
  }
  fputc(';', out);
  for (int axis = 0; axis < sharding->shape.ndim; axis++) {
    fputc(axis ? ',' : ' ', out);
    write_split(out, mesh, &spec->splits[axis], sharding->shape.dims[axis]);
  }
  if (spec->partial) write_partial(out, spec);
  fputs(sharding->shape.ndim == 0 && !spec->partial ? " _)" : ")", out);
}

static void write_devices(FILE *out, const int *devices, int count) {
  for (int first = 0, last = 0; first < count; first = ++last) {
    while (last + 1 < count && devices[last + 1] == devices[last] + 1) last++;
    fprintf(out, "%s%d", first ? "," : " on ", devices[first]);
    if (last > first) fprintf(out, "-%d", devices[last]);
  }
}

/* A list of all ranks is left out only where the rest of the text says how many there are. */
static bool lists_devices(const tess_sharding *sharding) {
  const tess_mesh *mesh = sharding->spec.mesh;
  if (sharding->kind == TESS_SHARDING_SINGLE) return false;
  if (sharding->kind == TESS_SHARDING_EVEN || sharding->kind == TESS_SHARDING_OPAQUE) return true;
  for (int i = 0; i < mesh->device_count; i++) {
    if (sharding->devices[i] != i) return true;
  }
  return mesh->device_count < mesh->rank_count;
}

char *tess_sharding_describe(const tess_sharding *sharding) {
  char *text = NULL;
  size_t length = 0;
  FILE *out = open_memstream(&text, &length);
  if (!out) tess_fatal(TESS_ERROR_MEMORY, "out of host memory for a sharding's text");
  const int devices = sharding->spec.mesh->device_count;
  switch (sharding->kind) {
    case TESS_SHARDING_SINGLE: fprintf(out, "single(%d)", sharding->devices[0]); break;
    case TESS_SHARDING_EVEN: write_shards(out, sharding, "even", 1); break;
    case TESS_SHARDING_CONCRETE: write_shards(out, sharding, "concrete", devices); break;
    case TESS_SHARDING_OPAQUE: fputs("opaque", out); break;
    default: write_named(out, sharding);
  }
  if (lists_devices(sharding)) write_devices(out, sharding->devices, devices);
  if (sharding->spec.memory_kind != TESS_MEMORY_DEFAULT) {
    fprintf(out, " in %s", tess_memory_kind_name(sharding->spec.memory_kind));
  }
  if (fclose(out) != 0) tess_fatal(TESS_ERROR_MEMORY, "out of host memory for a sharding's text");
  return text;
}

tess_status tess_sharding_blame(const tess_sharding *sharding, const char *words) {
  enum { SHOWN = 300 };
  TESS_AUTO_FREE char *text = tess_sharding_describe(sharding);
  return tess_fail_within("sharding %.*s%s %s", SHOWN, text, strlen(text) > SHOWN ? "..." : "",
                          words);
}
