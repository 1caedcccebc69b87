/* The sharding object: making one from a draft, comparing two, and finding a rank's tile. */
#include "shard/sharding.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "core/shape.h"
#include "core/status.h"

static const char *const memory_kinds[] = {"", "device", "pinned_host", "unpinned_host"};

tess_status tess_memory_kind_check(tess_memory_kind kind) {
  if ((int)kind >= 0 && (int)kind < TESS_COUNT(memory_kinds)) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "%d is not a tess_memory_kind", (int)kind);
}

const char *tess_memory_kind_name(tess_memory_kind kind) { return memory_kinds[kind]; }

tess_status tess_memory_kind_parse(const char *name, tess_memory_kind *kind) {
  for (int i = 0; i < TESS_COUNT(memory_kinds); i++) {
    *kind = (tess_memory_kind)i;
    if (strcmp(name, memory_kinds[i]) == 0) return TESS_OK;
  }
  return tess_fail(TESS_ERROR_ARGUMENT,
                   "memory kind \"%.64s\" is not one of device, pinned_host, unpinned_host", name);
}

static bool has_one_shape(const tess_sharding *sharding) {
  return sharding->kind == TESS_SHARDING_EVEN || sharding->kind == TESS_SHARDING_CONCRETE;
}

static size_t cut_bytes(const tess_mesh *mesh, const tess_split *split) {
  return split->cuts ? ((size_t)tess_split_parts(mesh, split) + 1) * sizeof(int64_t) : 0;
}

static bool is_even(const tess_mesh *mesh, const tess_split *split) {
  const int parts = tess_split_parts(mesh, split);
  tess_split even = *split;
  even.cuts = NULL;
  for (int i = 1; i < parts; i++) {
    if (split->cuts[i] != tess_split_cut(mesh, &even, split->cuts[parts], i)) return false;
  }
  return true;
}

static uint64_t hash_of(const tess_sharding *sharding) {
  const tess_spec *spec = &sharding->spec;
  uint64_t hash = spec->mesh->hash;
  uint8_t key[5 + TESS_MAX_DIMS + TESS_MAX_MESH_AXES] = {
      (uint8_t)sharding->kind, (uint8_t)spec->memory_kind, (uint8_t)spec->reduction,
      (uint8_t)spec->partial, (uint8_t)(spec->partial >> 8)};
  size_t length = 5;
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) {
    const tess_split *split = &spec->splits[axis];
    key[length++] = (uint8_t)split->count;
    for (int i = 0; i < split->count; i++) key[length++] = (uint8_t)split->axes[i];
    if (split->cuts) hash = XXH3_64bits_withSeed(split->cuts, cut_bytes(spec->mesh, split), hash);
  }
  const size_t index_bytes = (size_t)sharding->shape.ndim * sizeof(int64_t);
  if (has_one_shape(sharding)) hash = XXH3_64bits_withSeed(sharding->shape.dims, index_bytes, hash);
  for (int i = 0; sharding->boxes && i < spec->mesh->device_count; i++) {
    hash = XXH3_64bits_withSeed(sharding->boxes[i].origin, index_bytes, hash);
  }
  if (sharding->devices != spec->mesh->devices) {
    hash = XXH3_64bits_withSeed(sharding->devices, (size_t)spec->mesh->device_count * sizeof(int),
                                hash);
  }
  return XXH3_64bits_withSeed(key, length, hash);
}

static void destroy(void *self) {
  tess_sharding *sharding = self;
  tess_drop(sharding->spec.mesh);
  free(sharding->text);
  free(sharding);
}

/* Copies a list to the room behind a sharding. */
static void *stow(char **room, const void *items, size_t bytes) {
  if (bytes == 0) return NULL;
  *room += bytes;
  return memcpy(*room - bytes, items, bytes);
}

tess_sharding *tess_sharding_make(const tess_sharding *draft) {
  const tess_mesh *mesh = draft->spec.mesh;
  const size_t devices = (size_t)mesh->device_count;
  const bool reordered = draft->devices && draft->devices != mesh->devices &&
                         memcmp(draft->devices, mesh->devices, devices * sizeof(int)) != 0;
  const size_t device_bytes = reordered ? devices * sizeof(int) : 0;
  const size_t box_bytes = draft->boxes ? devices * sizeof(tess_box) : 0;
  size_t kept_cuts[TESS_MAX_DIMS] = {0};
  size_t bytes = sizeof(tess_sharding) + device_bytes + box_bytes;
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) {
    const tess_split *split = &draft->spec.splits[axis];
    if (split->cuts && !is_even(mesh, split)) kept_cuts[axis] = cut_bytes(mesh, split);
    bytes += kept_cuts[axis];
  }

  tess_sharding *sharding = tess_allocate(1, bytes);
  *sharding = *draft;
  sharding->handle = tess_handle_make(destroy);
  sharding->handle.context = mesh->handle.context;
  sharding->text = NULL;
  tess_retain(mesh);
  if (!sharding->spec.partial) sharding->spec.reduction = TESS_SUM;
  char *room = (char *)(sharding + 1);
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) {
    sharding->spec.splits[axis].cuts = stow(&room, draft->spec.splits[axis].cuts, kept_cuts[axis]);
  }
  sharding->boxes = stow(&room, draft->boxes, box_bytes);
  sharding->devices = reordered ? stow(&room, draft->devices, device_bytes) : mesh->devices;
  sharding->hash = hash_of(sharding);
  return sharding;
}

tess_sharding *tess_sharding_from_spec(const tess_spec *spec) {
  tess_sharding *sharding =
      tess_sharding_make(&(tess_sharding){.kind = TESS_SHARDING_NAMED, .spec = *spec});
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) {
    const tess_split *split = &sharding->spec.splits[axis];
    if (split->count > 0) sharding->shape.ndim = axis + 1;
    sharding->shape.dims[axis] =
        split->cuts ? split->cuts[tess_split_parts(spec->mesh, split)] : -1;
  }
  return sharding;
}

tess_sharding *tess_sharding_copy(const tess_sharding *sharding, tess_memory_kind memory_kind) {
  tess_sharding draft = *sharding;
  draft.spec.memory_kind = memory_kind;
  return tess_sharding_make(&draft);
}

static tess_status misfit(const tess_sharding *sharding, tess_shape shape) {
  TESS_AUTO_FREE char *words = tess_format("does not fit shape %s", tess_shape_text(shape).text);
  return tess_sharding_blame(sharding, words);
}

tess_status tess_sharding_check(const tess_sharding *sharding, tess_shape shape) {
  const tess_shape *needed = &sharding->shape;
  if (has_one_shape(sharding) && !tess_shape_equal(*needed, shape)) {
    tess_fail(TESS_ERROR_ARGUMENT, "it was made for shape %s", tess_shape_text(*needed).text);
    return misfit(sharding, shape);
  }
  if (shape.ndim < needed->ndim) {
    tess_fail(TESS_ERROR_ARGUMENT, "it splits axis %d, and the shape has %d ax%cs",
              needed->ndim - 1, shape.ndim, shape.ndim == 1 ? 'i' : 'e');
    return misfit(sharding, shape);
  }
  for (int axis = 0; axis < needed->ndim; axis++) {
    if (needed->dims[axis] < 0 || needed->dims[axis] == shape.dims[axis]) continue;
    tess_fail(TESS_ERROR_ARGUMENT, "its tiles along axis %d add up to %" PRId64 ", not %" PRId64,
              axis, needed->dims[axis], shape.dims[axis]);
    return misfit(sharding, shape);
  }
  return TESS_OK;
}

bool tess_sharding_box(const tess_sharding *sharding, tess_shape shape, int rank, tess_box *box) {
  const tess_mesh *mesh = sharding->spec.mesh;
  const int position = mesh->positions[rank];
  if (position < 0) {
    *box = (tess_box){.shape.ndim = shape.ndim};
    return false;
  }
  if (sharding->boxes) {
    *box = sharding->boxes[position];
  } else {
    memset(box->origin, 0, sizeof box->origin);
    box->shape = shape;
  }
  for (int axis = 0; axis < shape.ndim; axis++) {
    const tess_split *split = &sharding->spec.splits[axis];
    if (split->count == 0) continue;
    int part = 0;
    for (int i = 0; i < split->count; i++) {
      const int size = mesh->sizes[split->axes[i]];
      part = part * size + position / mesh->strides[split->axes[i]] % size;
    }
    const tess_range range = tess_split_range(mesh, split, shape.dims[axis], part);
    box->origin[axis] = range.start;
    box->shape.dims[axis] = range.stop - range.start;
  }
  return true;
}

static bool same_split(const tess_mesh *mesh, const tess_split *a, const tess_split *b) {
  if (!tess_splits_share_axes(a, b)) return false;
  if (!a->cuts || !b->cuts) return a->cuts == b->cuts;
  return memcmp(a->cuts, b->cuts, cut_bytes(mesh, a)) == 0;
}

static bool same_concrete_shards(const tess_sharding *a, const tess_sharding *b) {
  const tess_mesh *mesh = a->spec.mesh;
  for (int i = 0; a->boxes && i < mesh->device_count; i++) {
    if (!tess_box_equal(&a->boxes[i], &b->boxes[i])) return false;
  }
  if (a->devices == mesh->devices && b->devices == b->spec.mesh->devices) return true;
  return memcmp(a->devices, b->devices, (size_t)mesh->device_count * sizeof(int)) == 0;
}

bool tess_spec_same(const tess_spec *a, const tess_spec *b) {
  if (a->partial != b->partial || (a->partial && a->reduction != b->reduction) ||
      a->memory_kind != b->memory_kind || !tess_mesh_same(a->mesh, b->mesh)) {
    return false;
  }
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) {
    if (!same_split(a->mesh, &a->splits[axis], &b->splits[axis])) return false;
  }
  return true;
}

bool tess_sharding_same(const tess_sharding *a, const tess_sharding *b) {
  if (a == b) return true;
  if (a->hash != b->hash || a->kind != b->kind || a->form != b->form ||
      !tess_spec_same(&a->spec, &b->spec)) {
    return false;
  }
  return !has_one_shape(a) || (tess_shape_equal(a->shape, b->shape) && same_concrete_shards(a, b));
}
