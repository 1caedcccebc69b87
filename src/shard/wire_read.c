/* Reads IFRT's messages. Their contents go through the same checks as a user's arguments. */
#include <ifrt.pb-c.h>
#include <string.h>

#include "core/shape.h"
#include "core/status.h"
#include "shard/kinds.h"
#include "shard/wire.h"

static void release(ProtobufCMessage *message) { protobuf_c_message_free_unpacked(message, NULL); }
TESS_DEFINE_AUTO(ProtobufCMessage, release)

static ProtobufCMessage *unpack(const ProtobufCMessageDescriptor *type, const char *name,
                                ProtobufCBinaryData bytes) {
  ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, bytes.len, bytes.data);
  if (message) return message;
  return TESS_REFUSE(TESS_ERROR_DAMAGED, "its %zu bytes are cut short, or are no %s", bytes.len,
                     name);
}

/* The start of a string field, fit for a message. */
typedef struct field_text {
  char text[80];
} field_text;

static field_text text_of(ProtobufCBinaryData field) {
  field_text copy = {""};
  for (size_t i = 0; i < field.len && i + 1 < sizeof copy.text; i++) {
    copy.text[i] = field.data[i] >= ' ' && field.data[i] <= '~' ? (char)field.data[i] : '?';
  }
  return copy;
}

static tess_status check_version(int32_t version, const char *part) {
  if (version == 0) return TESS_OK;
  return tess_fail(TESS_ERROR_UNSUPPORTED, "%s has version %d, and only version 0 is known", part,
                   version);
}

static tess_status read_shape(const Ifrt__Shape *message, const char *part, tess_shape *shape) {
  if (!message) return tess_fail(TESS_ERROR_DAMAGED, "%s is missing", part);
  TESS_TRY(check_version(message->version_number, part));
  *shape = tess_shape_of((int)message->n_dims, message->dims);
  return tess_shape_check(*shape);
}

/* What all payloads have. */
typedef struct common_fields {
  int32_t version;
  const Ifrt__Devices *devices;
  ProtobufCBinaryData memory_kind;
} common_fields;

static tess_status read_placement(common_fields fields, tess_placement *placement) {
  TESS_TRY(check_version(fields.version, "it"));
  if (!fields.devices || fields.devices->n_device_ids == 0) {
    return tess_fail(TESS_ERROR_DAMAGED, "it lists no devices");
  }
  TESS_TRY(check_version(fields.devices->version_number, "its device list"));
  placement->devices.ranks = fields.devices->device_ids;
  placement->devices.count = (int64_t)fields.devices->n_device_ids;
  TESS_TRY(tess_memory_kind_parse(text_of(fields.memory_kind).text, &placement->memory_kind));
  return tess_placement_check(placement);
}

static tess_sharding *read_single(const ProtobufCMessage *message, tess_placement placement) {
  const Ifrt__Single *single = (const Ifrt__Single *)message;
  int32_t device = single->device_id;
  const Ifrt__Devices devices = {.n_device_ids = 1, .device_ids = &device};
  const common_fields fields = {single->version_number, &devices, single->memory_kind};
  TESS_TRY_HANDLE(read_placement(fields, &placement));
  return tess_make_single(placement);
}

static tess_sharding *read_opaque(const ProtobufCMessage *message, tess_placement placement) {
  const Ifrt__Opaque *opaque = (const Ifrt__Opaque *)message;
  const common_fields fields = {opaque->version_number, opaque->devices, opaque->memory_kind};
  TESS_TRY_HANDLE(read_placement(fields, &placement));
  return tess_make_opaque(placement);
}

static tess_sharding *read_even(const ProtobufCMessage *message, tess_placement placement) {
  const Ifrt__Even *even = (const Ifrt__Even *)message;
  const common_fields fields = {even->version_number, even->devices, even->memory_kind};
  tess_shape shape = {0}, shard = {0};
  TESS_TRY_HANDLE(read_placement(fields, &placement));
  TESS_TRY_HANDLE(read_shape(even->shape, "its shape", &shape));
  TESS_TRY_HANDLE(read_shape(even->shard_shape, "its shard shape", &shard));
  if (even->is_fully_replicated && !tess_shape_equal(shape, shard)) {
    return TESS_REFUSE(TESS_ERROR_DAMAGED, "it is marked fully replicated, but cuts %s into %s",
                       tess_shape_text(shape).text, tess_shape_text(shard).text);
  }
  return tess_make_even(shape, shard, placement);
}

static tess_sharding *read_concrete(const ProtobufCMessage *message, tess_placement placement) {
  const Ifrt__Concrete *concrete = (const Ifrt__Concrete *)message;
  const common_fields fields = {concrete->version_number, concrete->devices, concrete->memory_kind};
  TESS_TRY_HANDLE(read_placement(fields, &placement));
  if (concrete->has_dynamic_shape || concrete->n_shard_dynamic_shapes > 0) {
    return TESS_REFUSE(TESS_ERROR_UNSUPPORTED, "it has a dynamic shape, and arrays here do not");
  }
  tess_shape shape = {0};
  TESS_TRY_HANDLE(read_shape(concrete->shape, "its shape", &shape));
  const int64_t count = placement.devices.count;
  if (concrete->n_shard_shapes != (size_t)count) {
    return TESS_REFUSE(TESS_ERROR_UNSUPPORTED,
                       "it has %zu shard shapes for %d devices: every device needs one, and not "
                       "only those that its writer could address",
                       concrete->n_shard_shapes, (int)count);
  }
  TESS_AUTO_FREE tess_shape *shards = TESS_NEW(tess_shape, count);
  for (int64_t i = 0; i < count; i++) {
    TESS_TRY_HANDLE(read_shape(concrete->shard_shapes[i], "a shard shape", &shards[i]));
  }
  return tess_make_concrete(shape, (tess_shards){shards, count}, placement);
}

static tess_sharding *read_serialized(const Ifrt__Serialized *serialized, int rank_count) {
  static const struct {
    tess_sharding_kind kind;
    const ProtobufCMessageDescriptor *type;
    tess_sharding *(*read)(const ProtobufCMessage *message, tess_placement placement);
  } readers[] = {
      {TESS_SHARDING_SINGLE, &ifrt__single__descriptor, read_single},
      {TESS_SHARDING_OPAQUE, &ifrt__opaque__descriptor, read_opaque},
      {TESS_SHARDING_EVEN, &ifrt__even__descriptor, read_even},
      {TESS_SHARDING_CONCRETE, &ifrt__concrete__descriptor, read_concrete},
  };
  if (!serialized || serialized->type_name.len == 0) {
    return TESS_REFUSE(TESS_ERROR_DAMAGED, "it has no type name");
  }
  const field_text name = text_of(serialized->type_name);
  for (int i = 0; i < TESS_COUNT(readers); i++) {
    if (strcmp(name.text, tess_wire_type_name(readers[i].kind)) != 0) continue;
    TESS_AUTO(ProtobufCMessage) payload = unpack(readers[i].type, "such payload", serialized->data);
    const tess_placement placement = {.devices.rank_count = rank_count};
    tess_sharding *sharding = payload ? readers[i].read(payload, placement) : NULL;
    if (!sharding) tess_fail_within("%s", name.text);
    return sharding;
  }
  return TESS_REFUSE(TESS_ERROR_UNSUPPORTED,
                     "its type \"%s\" is not xla::ifrt::SingleDeviceSharding, OpaqueSharding, "
                     "ConcreteSharding or ConcreteEvenSharding",
                     name.text);
}

static tess_sharding *read_outer(bool wrapped, ProtobufCBinaryData bytes, int rank_count) {
  if (bytes.len > TESS_MAX_WIRE_BYTES) {
    return TESS_REFUSE(TESS_ERROR_UNSUPPORTED, "it has %zu bytes, and the limit is %d", bytes.len,
                       TESS_MAX_WIRE_BYTES);
  }
  const ProtobufCMessageDescriptor *type =
      wrapped ? &ifrt__envelope__descriptor : &ifrt__serialized__descriptor;
  TESS_AUTO(ProtobufCMessage) outer = unpack(type, "such message", bytes);
  if (!outer) return NULL;
  return read_serialized(
      wrapped ? ((Ifrt__Envelope *)outer)->serialized_sharding : (Ifrt__Serialized *)outer,
      rank_count);
}

tess_sharding *tess_wire_read(tess_ifrt_message message, const void *bytes, size_t size,
                              int rank_count) {
  TESS_TRY_HANDLE(tess_wire_check_message(message));
  const bool wrapped = message == TESS_IFRT_SHARDING_PROTO;
  tess_sharding *sharding =
      read_outer(wrapped, (ProtobufCBinaryData){size, (uint8_t *)bytes}, rank_count);
  if (!sharding) tess_fail_within("IFRT %s", wrapped ? "ShardingProto" : "Serialized");
  return sharding;
}
