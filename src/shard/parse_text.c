/* Reads the text form of a sharding: KIND(ARGUMENTS) on DEVICES in MEMORY. */
#include <inttypes.h>
#include <string.h>

#include "core/status.h"
#include "shard/kinds.h"
#include "shard/parse.h"

typedef struct text_reader {
  tess_scanner scanner;
  tess_placement placement;
  int *ranks;
  tess_shape *shards;
  int64_t *origins;
  int64_t shard_count, placed_count, origin_count;
} text_reader;

static tess_status scan_shape(tess_scanner *scanner, tess_shape *shape) {
  *shape = (tess_shape){0};
  TESS_TRY(tess_scan_expect(scanner, '[', "a list such as [4,6]"));
  if (tess_scan_mark(scanner, ']')) return TESS_OK;
  do {
    if (shape->ndim == TESS_MAX_DIMS) {
      return tess_fail(TESS_ERROR_ARGUMENT, "a shape has at most %d axes", TESS_MAX_DIMS);
    }
    TESS_TRY(tess_scan_number(scanner, "a number", &shape->dims[shape->ndim++]));
  } while (tess_scan_mark(scanner, ','));
  return tess_scan_expect(scanner, ']', "\",\" or \"]\"");
}

static tess_status scan_device(text_reader *reader, int *device) {
  int64_t number;
  TESS_TRY(tess_scan_number(&reader->scanner, "a device", &number));
  TESS_TRY(tess_rank_check(number, reader->placement.devices.rank_count));
  *device = (int)number;
  return TESS_OK;
}

/* "0-3,8,6" */
static tess_status scan_devices(text_reader *reader) {
  tess_devices *devices = &reader->placement.devices;
  do {
    int first = 0;
    TESS_TRY(scan_device(reader, &first));
    int last = first;
    if (tess_scan_mark(&reader->scanner, '-')) TESS_TRY(scan_device(reader, &last));
    if (last < first) {
      return tess_fail(TESS_ERROR_ARGUMENT, "the device range %d-%d does not rise", first, last);
    }
    for (int rank = first; rank <= last; rank++) *TESS_PUSH(reader->ranks, devices->count) = rank;
    devices->ranks = reader->ranks;
    /* A list this long has a repeat, and must not grow further. */
    if (devices->count > devices->rank_count) return tess_devices_check(devices);
  } while (tess_scan_mark(&reader->scanner, ','));
  return TESS_OK;
}

/* What follows a kind's arguments, to the end of the text. */
static tess_status scan_placement(text_reader *reader) {
  tess_scanner *scanner = &reader->scanner;
  if (!reader->ranks && tess_scan_keyword(scanner, "on")) TESS_TRY(scan_devices(reader));
  if (!tess_scan_keyword(scanner, "in")) {
    return tess_scan_expect(
        scanner, '\0',
        reader->ranks ? "\"in MEMORY\" or the end" : "\"on DEVICES\", \"in MEMORY\" or the end");
  }
  char name[TESS_MESH_NAME_BYTES];
  TESS_TRY(tess_scan_name(scanner, "a memory kind", name, sizeof name));
  TESS_TRY(tess_memory_kind_parse(name, &reader->placement.memory_kind));
  return tess_scan_expect(scanner, '\0', "the end");
}

static tess_sharding *scan_single(text_reader *reader) {
  reader->ranks = TESS_NEW(int, 1);
  reader->placement.devices.ranks = reader->ranks;
  reader->placement.devices.count = 1;
  TESS_TRY_HANDLE(tess_scan_expect(&reader->scanner, '(', "\"(\""));
  TESS_TRY_HANDLE(scan_device(reader, reader->ranks));
  TESS_TRY_HANDLE(tess_scan_expect(&reader->scanner, ')', "\")\""));
  TESS_TRY_HANDLE(scan_placement(reader));
  return tess_make_single(reader->placement);
}

static tess_sharding *scan_opaque(text_reader *reader) {
  TESS_TRY_HANDLE(scan_placement(reader));
  return tess_make_opaque(reader->placement);
}

/* "([4,6];" */
static tess_status scan_whole_shape(tess_scanner *scanner, tess_shape *shape) {
  TESS_TRY(tess_scan_expect(scanner, '(', "\"(\""));
  TESS_TRY(scan_shape(scanner, shape));
  return tess_scan_expect(scanner, ';', "\";\" after the array's shape");
}

static tess_sharding *scan_even(text_reader *reader) {
  tess_shape shape, shard;
  TESS_TRY_HANDLE(scan_whole_shape(&reader->scanner, &shape));
  TESS_TRY_HANDLE(scan_shape(&reader->scanner, &shard));
  TESS_TRY_HANDLE(tess_scan_expect(&reader->scanner, ')', "\")\""));
  TESS_TRY_HANDLE(scan_placement(reader));
  return tess_make_even(shape, shard, reader->placement);
}

/* "[2,6]" or "[2,6]@[2,0]" */
static tess_status scan_shard(text_reader *reader, int ndim) {
  if (reader->shard_count == reader->placement.devices.rank_count) {
    return tess_fail(TESS_ERROR_ARGUMENT, "it has more shards than the %" PRId64 " ranks",
                     reader->shard_count);
  }
  TESS_TRY(scan_shape(&reader->scanner, TESS_PUSH(reader->shards, reader->shard_count)));
  if (!tess_scan_mark(&reader->scanner, '@')) return TESS_OK;
  tess_shape origin;
  TESS_TRY(scan_shape(&reader->scanner, &origin));
  if (origin.ndim != ndim) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the origin of shard %" PRId64 " has %d axes, not %d",
                     reader->shard_count - 1, origin.ndim, ndim);
  }
  for (int axis = 0; axis < ndim; axis++) {
    *TESS_PUSH(reader->origins, reader->origin_count) = origin.dims[axis];
  }
  reader->placed_count++;
  return TESS_OK;
}

static tess_sharding *scan_concrete(text_reader *reader) {
  tess_shape shape;
  TESS_TRY_HANDLE(scan_whole_shape(&reader->scanner, &shape));
  do {
    TESS_TRY_HANDLE(scan_shard(reader, shape.ndim));
  } while (tess_scan_mark(&reader->scanner, ','));
  TESS_TRY_HANDLE(tess_scan_expect(&reader->scanner, ')', "\",\" or \")\""));
  TESS_TRY_HANDLE(scan_placement(reader));
  if (reader->placed_count != 0 && reader->placed_count != reader->shard_count) {
    return TESS_REFUSE(TESS_ERROR_ARGUMENT,
                       "%" PRId64 " of %" PRId64 " shards have an origin: give all or none",
                       reader->placed_count, reader->shard_count);
  }
  const tess_shards shards = {reader->shards, reader->shard_count, reader->origins};
  return tess_make_concrete(shape, shards, reader->placement);
}

/* A spec needs its mesh, whose devices follow the last ")", so those are read first. */
static tess_sharding *scan_named(text_reader *reader) {
  tess_mesh_axes axes;
  TESS_TRY_HANDLE(tess_scan_expect(&reader->scanner, '(', "\"(\""));
  TESS_TRY_HANDLE(tess_scan_mesh_axes(&reader->scanner, &axes));
  TESS_TRY_HANDLE(tess_scan_expect(&reader->scanner, ';', "\",\", or \";\" and a spec"));
  tess_scanner spec = reader->scanner;
  const char *closer = strrchr(spec.at, ')');
  if (!closer) return TESS_REFUSE(TESS_ERROR_ARGUMENT, "the \")\" after its spec is missing");
  reader->scanner.at = closer + 1;
  TESS_TRY_HANDLE(scan_placement(reader));
  TESS_TRY_HANDLE(tess_placement_check(&reader->placement));
  TESS_AUTO(tess_mesh) mesh = tess_mesh_make(&axes, reader->placement.devices);
  if (!mesh) return NULL;
  TESS_AUTO(tess_sharding) named = tess_scan_spec(&spec, mesh, ')');
  if (!named) return NULL;
  if (spec.at != closer + 1) {
    tess_scan_unexpected(&spec, "\"on DEVICES\", \"in MEMORY\" or the end");
    return NULL;
  }
  return tess_sharding_copy(named, reader->placement.memory_kind);
}

static tess_sharding *scan_sharding(text_reader *reader) {
  if (tess_scan_keyword(&reader->scanner, "single")) return scan_single(reader);
  if (tess_scan_keyword(&reader->scanner, "even")) return scan_even(reader);
  if (tess_scan_keyword(&reader->scanner, "concrete")) return scan_concrete(reader);
  if (tess_scan_keyword(&reader->scanner, "opaque")) return scan_opaque(reader);
  if (tess_scan_keyword(&reader->scanner, "named")) return scan_named(reader);
  tess_scan_unexpected(&reader->scanner, "one of single, even, concrete, opaque, named");
  return NULL;
}

tess_sharding *tess_text_parse(const char *text, int rank_count) {
  text_reader reader = {.scanner = {text, text}, .placement.devices.rank_count = rank_count};
  tess_sharding *sharding = scan_sharding(&reader);
  if (!sharding) tess_scan_blame(&reader.scanner, "sharding");
  free(reader.ranks);
  free(reader.shards);
  free(reader.origins);
  return sharding;
}
