/* The public calls on meshes and shardings: they check for NULL, and hand results to a scope. */
#include "core/options.h"
#include "core/shape.h"
#include "runtime/context.h"
#include "runtime/group.h"
#include "shard/kinds.h"
#include "shard/parse.h"
#include "shard/wire.h"

/* What a call that is handed NULL returns. */
#define PASSED_NULL(result) (tess_passed_null(), (result))

/* A sharding's own mesh is in no scope, but belongs to the context as well. */
static tess_sharding *adopt(tess_context *ctx, tess_sharding *sharding) {
  if (!sharding) return NULL;
  ((tess_mesh *)sharding->spec.mesh)->handle.context = ctx;
  return tess_scope_adopt(ctx, sharding);
}

/* The ranks of a mesh or a sharding that names none. */
static const tess_mesh *default_ranks(const tess_context *ctx) {
  return tess_group_of(ctx)->agreeing->mesh;
}

static tess_devices default_devices(const tess_context *ctx) {
  const tess_mesh *mesh = default_ranks(ctx);
  if (mesh->device_count == ctx->rank_count) return (tess_devices){.rank_count = ctx->rank_count};
  return (tess_devices){mesh->devices, mesh->device_count, ctx->rank_count};
}

tess_mesh *tess_mesh_create(tess_context *ctx, const char *axes) {
  if (!ctx || !axes) return PASSED_NULL(NULL);
  TESS_CATCH(ctx, NULL);
  const tess_devices all = default_devices(ctx);
  return tess_scope_adopt(ctx, tess_mesh_parse(axes, all.ranks, (int)all.count, ctx->rank_count));
}

tess_mesh *tess_mesh_create_on(tess_context *ctx, const char *axes, const int *devices, int count) {
  if (!ctx || !axes || !devices) return PASSED_NULL(NULL);
  TESS_CATCH(ctx, NULL);
  return tess_scope_adopt(ctx, tess_mesh_parse(axes, devices, count, ctx->rank_count));
}

int tess_mesh_axis_count(const tess_mesh *mesh) {
  return mesh ? mesh->axis_count : PASSED_NULL(-1);
}

const char *tess_mesh_axis_name(const tess_mesh *mesh, int index) {
  if (!mesh) return PASSED_NULL(NULL);
  if (index >= 0 && index < mesh->axis_count) return mesh->names[index];
  return TESS_REFUSE(TESS_ERROR_ARGUMENT, "the mesh has axes 0 to %d, and no axis %d",
                     mesh->axis_count - 1, index);
}

int tess_mesh_axis_size(const tess_mesh *mesh, const char *axis) {
  if (!mesh || !axis) return PASSED_NULL(-1);
  const int index = tess_mesh_find_axis(mesh, axis);
  return index < 0 ? -1 : mesh->sizes[index];
}

int tess_mesh_coordinate(const tess_mesh *mesh, const char *axis, int rank) {
  if (!mesh || !axis) return PASSED_NULL(-1);
  const int index = tess_mesh_find_axis(mesh, axis);
  if (index < 0 || tess_rank_check(rank, mesh->rank_count) != TESS_OK) return -1;
  int coordinates[TESS_MAX_MESH_AXES];
  if (tess_mesh_locate(mesh, rank, coordinates)) return coordinates[index];
  tess_fail(TESS_ERROR_NOT_FOUND, "the mesh leaves rank %d out", rank);
  return -1;
}

/* `origins` is NULL for the kinds that have none. */
static tess_status read_placement(tess_context *ctx, const tess_sharding_options *given,
                                  tess_placement *placement, const int64_t **origins) {
  if (!ctx) return tess_passed_null();
  tess_sharding_options options;
  TESS_TRY(TESS_READ_OPTIONS(tess_sharding_options, &options, given));
  *placement = (tess_placement){{options.devices, options.device_count, ctx->rank_count},
                                options.memory_kind};
  if (!options.devices && !options.device_count) placement->devices = default_devices(ctx);
  if (origins) *origins = options.origins;
  if (origins || !options.origins) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "only a concrete sharding takes origins");
}

tess_sharding *tess_sharding_single(tess_context *ctx, int device) {
  if (!ctx) return PASSED_NULL(NULL);
  TESS_CATCH(ctx, NULL);
  return adopt(ctx, tess_make_single((tess_placement){{&device, 1, ctx->rank_count}}));
}

tess_sharding *tess_sharding_even(tess_context *ctx, tess_shape shape, tess_shape shard,
                                  const tess_sharding_options *options) {
  TESS_CATCH(ctx, NULL);
  tess_placement placement = {0};
  TESS_TRY_HANDLE(read_placement(ctx, options, &placement, NULL));
  return adopt(ctx, tess_make_even(shape, shard, placement));
}

tess_sharding *tess_sharding_concrete(tess_context *ctx, tess_shape shape, const tess_shape *shards,
                                      int count, const tess_sharding_options *options) {
  TESS_CATCH(ctx, NULL);
  tess_placement placement = {0};
  tess_shards given = {shards, count};
  TESS_TRY_HANDLE(read_placement(ctx, options, &placement, &given.origins));
  return adopt(ctx, tess_make_concrete(shape, given, placement));
}

tess_sharding *tess_sharding_opaque(tess_context *ctx, const tess_sharding_options *options) {
  TESS_CATCH(ctx, NULL);
  tess_placement placement = {0};
  TESS_TRY_HANDLE(read_placement(ctx, options, &placement, NULL));
  return adopt(ctx, tess_make_opaque(placement));
}

tess_sharding *tess_sharding_named(tess_mesh *mesh, const char *spec) {
  if (!mesh || !spec) return PASSED_NULL(NULL);
  TESS_CATCH(mesh->handle.context, NULL);
  return adopt(mesh->handle.context, tess_spec_parse(mesh, spec));
}

tess_sharding *tess_sharding_split(tess_context *ctx, int axis) {
  if (!ctx) return PASSED_NULL(NULL);
  TESS_CATCH(ctx, NULL);
  if (axis < 0 || axis >= TESS_MAX_DIMS) {
    return TESS_REFUSE(
        TESS_ERROR_ARGUMENT, "the axis to split is 0 to %d, not %d%s", TESS_MAX_DIMS - 1, axis,
        axis < 0 ? ": a sharding has no shape, so it cannot count from the end" : "");
  }
  tess_spec spec = {.mesh = default_ranks(ctx)};
  spec.splits[axis].count = 1;
  return adopt(ctx, tess_sharding_from_spec(&spec));
}

tess_sharding *tess_sharding_replicated(tess_context *ctx) {
  if (!ctx) return PASSED_NULL(NULL);
  TESS_CATCH(ctx, NULL);
  return adopt(ctx, tess_sharding_from_spec(&(tess_spec){.mesh = default_ranks(ctx)}));
}

tess_sharding *tess_sharding_in_memory(const tess_sharding *sharding,
                                       tess_memory_kind memory_kind) {
  if (!sharding) return PASSED_NULL(NULL);
  TESS_CATCH(sharding->handle.context, NULL);
  TESS_TRY_HANDLE(tess_memory_kind_check(memory_kind));
  return adopt(sharding->handle.context, tess_sharding_copy(sharding, memory_kind));
}

tess_sharding_kind tess_sharding_kind_of(const tess_sharding *sharding) {
  return sharding ? sharding->kind : PASSED_NULL(TESS_NO_SHARDING);
}

tess_memory_kind tess_sharding_memory_kind(const tess_sharding *sharding) {
  return sharding ? sharding->spec.memory_kind : PASSED_NULL(TESS_MEMORY_DEFAULT);
}

int tess_sharding_device_count(const tess_sharding *sharding) {
  return sharding ? sharding->spec.mesh->device_count : PASSED_NULL(-1);
}

int tess_sharding_device(const tess_sharding *sharding, int index) {
  if (!sharding) return PASSED_NULL(-1);
  const int count = sharding->spec.mesh->device_count;
  if (index >= 0 && index < count) return sharding->devices[index];
  tess_fail(TESS_ERROR_ARGUMENT, "the device list has entries 0 to %d, and no entry %d", count - 1,
            index);
  return -1;
}

bool tess_sharding_equal(const tess_sharding *a, const tess_sharding *b) {
  return a && b ? tess_sharding_same(a, b) : PASSED_NULL(false);
}

uint64_t tess_sharding_hash(const tess_sharding *sharding) {
  return sharding ? sharding->hash : PASSED_NULL(0);
}

tess_status tess_sharding_shard(const tess_sharding *sharding, tess_shape shape, int rank,
                                tess_shard *shard) {
  if (!sharding || !shard) return tess_passed_null();
  TESS_CATCH(sharding->handle.context, catch_point.status);
  if (sharding->form == TESS_FORM_OPAQUE) {
    return tess_fail(TESS_ERROR_ARGUMENT, "an opaque sharding has no global index, so no shards");
  }
  TESS_TRY(tess_shape_check(shape));
  TESS_TRY(tess_sharding_check(sharding, shape));
  TESS_TRY(tess_rank_check(rank, sharding->spec.mesh->rank_count));
  tess_box box;
  shard->held = tess_sharding_box(sharding, shape, rank, &box);
  shard->shape = box.shape;
  for (int axis = 0; axis < TESS_MAX_DIMS; axis++) shard->origin[axis] = box.origin[axis];
  return TESS_OK;
}

const char *tess_sharding_text(const tess_sharding *sharding) {
  if (!sharding) return PASSED_NULL(NULL);
  TESS_CATCH(sharding->handle.context, NULL);
  if (!sharding->text) ((tess_sharding *)sharding)->text = tess_sharding_describe(sharding);
  return sharding->text;
}

tess_sharding *tess_sharding_parse(tess_context *ctx, const char *text) {
  if (!ctx || !text) return PASSED_NULL(NULL);
  TESS_CATCH(ctx, NULL);
  return adopt(ctx, tess_text_parse(text, ctx->rank_count));
}

tess_status tess_sharding_to_ifrt(const tess_sharding *sharding, tess_ifrt_message message,
                                  void *bytes, size_t capacity, size_t *size) {
  if (!sharding || !size) return tess_passed_null();
  TESS_CATCH(sharding->handle.context, catch_point.status);
  return tess_wire_write(sharding, message, bytes, capacity, size);
}

tess_sharding *tess_sharding_from_ifrt(tess_context *ctx, tess_ifrt_message message,
                                       const void *bytes, size_t size) {
  if (!ctx || (!bytes && size > 0)) return PASSED_NULL(NULL);
  TESS_CATCH(ctx, NULL);
  return adopt(ctx, tess_wire_read(message, bytes, size, ctx->rank_count));
}
