/* Making arrays, reading them, and moving them between shardings. */
#include "module.h"

/* What every new array is made from. */
typedef struct new_array {
  tess_context *ctx;
  int dtype;
  tess_shape shape;
  tess_sharding *sharding;
} new_array;

#define PARSE_NEW(format, ...)                                                                   \
  new_array new;                                                                                 \
  PARSE("O&iO&O&" format, POINTER(new.ctx), &new.dtype, SHAPE(new.shape), POINTER(new.sharding), \
        ##__VA_ARGS__)

FUNCTION(zeros) {
  PARSE_NEW("");
  return HANDLE(tess_zeros(new.ctx, new.dtype, new.shape, new.sharding));
}

FUNCTION(iota) {
  PARSE_NEW("");
  return HANDLE(tess_iota(new.ctx, new.dtype, new.shape, new.sharding));
}

FUNCTION(full) {
  double value;
  PARSE_NEW("d", &value);
  return HANDLE(tess_full(new.ctx, new.dtype, new.shape, value, new.sharding));
}

FUNCTION(random_uniform) {
  unsigned long long seed;
  PARSE_NEW("K", &seed);
  return HANDLE(tess_random_uniform(new.ctx, new.dtype, new.shape, seed, new.sharding));
}

FUNCTION(random_normal) {
  unsigned long long seed;
  PARSE_NEW("K", &seed);
  return HANDLE(tess_random_normal(new.ctx, new.dtype, new.shape, seed, new.sharding));
}

FUNCTION(from_host) {
  void *values;
  PARSE_NEW("O&", POINTER(values));
  return HANDLE(tess_from_host(new.ctx, new.dtype, new.shape, values, new.sharding));
}

FUNCTION(from_tile) {
  void *data;
  tess_shape shape, strides;
  tess_tile_options options = {.size = sizeof options, .shape = &shape, .strides = strides.dims};
  PARSE_NEW("O&O&O&LL", POINTER(data), SHAPE(shape), SHAPE(strides), &options.on_device,
            &options.wrap);
  if (!has_axes(&strides, shape.ndim, "`strides`")) return NULL;
  return HANDLE(tess_from_tile(new.ctx, new.dtype, new.shape, data, new.sharding, &options));
}

FUNCTION(to_host) {
  tess_array *array;
  void *values;
  Py_ssize_t bytes;
  PARSE("O&O&n", POINTER(array), POINTER(values), &bytes);
  return STATUS(tess_to_host(array, values, (size_t)bytes));
}

FUNCTION(array_describe) {
  tess_array *array;
  PARSE("O&", POINTER(array));
  const tess_shape shape = tess_array_shape(array);
  return Py_BuildValue("iN", tess_array_dtype(array), tuple_of(shape.ndim, shape.dims));
}

FUNCTION(array_sharding) {
  tess_array *array;
  PARSE("O&", POINTER(array));
  return HANDLE(tess_array_sharding(array));
}

/* The tile is made contiguous first, so that the two handles go on sharing it. */
FUNCTION(array_share) {
  tess_array *array;
  PARSE("O&", POINTER(array));
  tess_tile tile;
  REQUIRE(tess_array_tile(array, &tile));
  return HANDLE(tess_array_share(array));
}

FUNCTION(array_tile) {
  tess_array *array;
  PARSE("O&", POINTER(array));
  tess_tile tile;
  REQUIRE(tess_array_tile(array, &tile));
  /* Without an axis of length 0, a tile that is not held would seem to have an element. */
  if (!tile.held && tile.shape.ndim == 0) tile.shape = TESS_SHAPE(0);
  const int ndim = tile.shape.ndim;
  return Py_BuildValue("NiNNNN", PyLong_FromVoidPtr(tile.data), tile.dtype,
                       tuple_of(ndim, tile.shape.dims), tuple_of(ndim, tile.origin),
                       tuple_of(ndim, tile.strides), PyBool_FromLong(tile.on_host));
}

FUNCTION(reshard) {
  tess_array *array;
  tess_sharding *sharding;
  PARSE("O&O&", POINTER(array), POINTER(sharding));
  return HANDLE(tess_reshard(array, sharding));
}

FUNCTION(reshard_into) {
  tess_array *target, *source;
  PARSE("O&O&", POINTER(target), POINTER(source));
  return STATUS(tess_reshard_into(target, source));
}

PyMethodDef array_functions[] = {
    ROW(zeros),       ROW(iota),       ROW(full),    ROW(random_uniform), ROW(random_normal),
    ROW(from_host),   ROW(from_tile),  ROW(to_host), ROW(array_describe), ROW(array_sharding),
    ROW(array_share), ROW(array_tile), ROW(reshard), ROW(reshard_into),   {NULL}};
