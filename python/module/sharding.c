/* Meshes and shardings. */
#include "module.h"

/* The items of a sequence, each through a converter, for PyMem_Free. NULL with an exception. */
static void *convert_items(PyObject *sequence, int (*convert)(PyObject *, void *), size_t item_size,
                           int64_t *count) {
  AUTO_OBJECT *tuple = PySequence_Tuple(sequence);
  if (!tuple) return NULL;
  *count = PyTuple_Size(tuple);
  char *items = PyMem_Calloc((size_t)*count, item_size);
  if (!items) return PyErr_NoMemory();
  for (int64_t i = 0; i < *count; i++) {
    if (convert(PyTuple_GetItem(tuple, i), items + i * item_size)) continue;
    PyMem_Free(items);
    return NULL;
  }
  return items;
}

static int to_int(PyObject *object, void *number) { return PyArg_Parse(object, "i", number); }
static int to_int64(PyObject *object, void *number) { return PyArg_Parse(object, "L", number); }

/* NULL without an exception for None, which stands for all the ranks. */
static int *convert_ranks(PyObject *ranks, int64_t *count) {
  *count = 0;
  return ranks == Py_None ? NULL : convert_items(ranks, to_int, sizeof(int), count);
}

FUNCTION(mesh_create) {
  tess_context *ctx;
  const char *axes;
  PyObject *listed;
  PARSE("O&sO", POINTER(ctx), &axes, &listed);
  int64_t count;
  AUTO_MEMORY int *ranks = convert_ranks(listed, &count);
  if (PyErr_Occurred()) return NULL;
  return HANDLE(ranks ? tess_mesh_create_on(ctx, axes, ranks, (int)count)
                      : tess_mesh_create(ctx, axes));
}

FUNCTION(mesh_axes) {
  tess_mesh *mesh;
  PARSE("O&", POINTER(mesh));
  AUTO_OBJECT *list = PyList_New(0);
  for (int i = 0; list && i < tess_mesh_axis_count(mesh); i++) {
    const char *name = tess_mesh_axis_name(mesh, i);
    AUTO_OBJECT *axis = Py_BuildValue("si", name, tess_mesh_axis_size(mesh, name));
    if (!axis || PyList_Append(list, axis) != 0) return NULL;
  }
  return Py_XNewRef(list);
}

/* A sharding from a handle and one more argument. */
#define FROM(name, type, format)                    \
  FUNCTION(name) {                                  \
    void *handle;                                   \
    type argument;                                  \
    PARSE("O&" format, POINTER(handle), &argument); \
    return HANDLE(tess_##name(handle, argument));   \
  }
FROM(sharding_named, const char *, "s")
FROM(sharding_parse, const char *, "s")
FROM(sharding_split, int, "i")
FROM(sharding_single, int, "i")
FROM(sharding_in_memory, int, "i")

FUNCTION(sharding_replicated) {
  tess_context *ctx;
  PARSE("O&", POINTER(ctx));
  return HANDLE(tess_sharding_replicated(ctx));
}

FUNCTION(sharding_opaque) {
  tess_context *ctx;
  PyObject *listed;
  PARSE("O&O", POINTER(ctx), &listed);
  int64_t count;
  AUTO_MEMORY int *ranks = convert_ranks(listed, &count);
  if (PyErr_Occurred()) return NULL;
  return HANDLE(tess_sharding_opaque(
      ctx, TESS_OPTIONS(tess_sharding_options, .devices = ranks, .device_count = count)));
}

/* The caller has checked that there is a whole origin for each shard. */
FUNCTION(sharding_concrete) {
  tess_context *ctx;
  tess_shape shape;
  PyObject *listed_shards, *listed_origins, *listed_ranks;
  PARSE("O&O&OOO", POINTER(ctx), SHAPE(shape), &listed_shards, &listed_origins, &listed_ranks);
  int64_t count, index_count, rank_count;
  AUTO_MEMORY tess_shape *shards = convert_items(listed_shards, to_shape, sizeof *shards, &count);
  if (!shards) return NULL;
  AUTO_MEMORY int64_t *origins =
      convert_items(listed_origins, to_int64, sizeof *origins, &index_count);
  if (!origins) return NULL;
  AUTO_MEMORY int *ranks = convert_ranks(listed_ranks, &rank_count);
  if (PyErr_Occurred()) return NULL;
  const tess_sharding_options options = {
      .size = sizeof options, .devices = ranks, .device_count = rank_count, .origins = origins};
  return HANDLE(tess_sharding_concrete(ctx, shape, shards, (int)count, &options));
}

FUNCTION(sharding_shard) {
  tess_sharding *sharding;
  tess_shape shape;
  int rank;
  PARSE("O&O&i", POINTER(sharding), SHAPE(shape), &rank);
  tess_shard shard;
  REQUIRE(tess_sharding_shard(sharding, shape, rank, &shard));
  if (!shard.held) Py_RETURN_NONE;
  return Py_BuildValue("NN", tuple_of(shape.ndim, shard.origin),
                       tuple_of(shape.ndim, shard.shape.dims));
}

FUNCTION(sharding_text) {
  tess_sharding *sharding;
  PARSE("O&", POINTER(sharding));
  return text_of(tess_sharding_text(sharding));
}

FUNCTION(sharding_equal) {
  tess_sharding *a, *b;
  PARSE("O&O&", POINTER(a), POINTER(b));
  return PyBool_FromLong(tess_sharding_equal(a, b));
}

FUNCTION(sharding_hash) {
  tess_sharding *sharding;
  PARSE("O&", POINTER(sharding));
  return PyLong_FromUnsignedLongLong(tess_sharding_hash(sharding));
}

PyMethodDef sharding_functions[] = {
    ROW(mesh_create),        ROW(mesh_axes),           ROW(sharding_named),
    ROW(sharding_parse),     ROW(sharding_split),      ROW(sharding_single),
    ROW(sharding_in_memory), ROW(sharding_replicated), ROW(sharding_opaque),
    ROW(sharding_concrete),  ROW(sharding_shard),      ROW(sharding_text),
    ROW(sharding_equal),     ROW(sharding_hash),       {NULL}};
