/* Writes IFRT's messages. protobuf-c's structs are not const, but packing only reads them. */
#include <ifrt.pb-c.h>
#include <string.h>

#include "core/status.h"
#include "shard/wire.h"

const char *tess_wire_type_name(tess_sharding_kind kind) {
  switch (kind) {
    case TESS_SHARDING_SINGLE: return "xla::ifrt::SingleDeviceSharding";
    case TESS_SHARDING_OPAQUE: return "xla::ifrt::OpaqueSharding";
    case TESS_SHARDING_EVEN: return "xla::ifrt::ConcreteEvenSharding";
    default: return "xla::ifrt::ConcreteSharding";
  }
}

tess_status tess_wire_check_message(tess_ifrt_message message) {
  if (message == TESS_IFRT_SERIALIZED || message == TESS_IFRT_SHARDING_PROTO) return TESS_OK;
  return tess_fail(TESS_ERROR_ARGUMENT, "%d is not a tess_ifrt_message", (int)message);
}

/* The caller frees the data. */
static ProtobufCBinaryData pack(const ProtobufCMessage *message) {
  const size_t size = protobuf_c_message_get_packed_size(message);
  uint8_t *data = TESS_NEW(uint8_t, (int64_t)size);
  return (ProtobufCBinaryData){protobuf_c_message_pack(message, data), data};
}

static protobuf_c_boolean set_text(ProtobufCBinaryData *field, const char *text) {
  *field = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
  return field->len > 0;
}

static protobuf_c_boolean set_memory_kind(ProtobufCBinaryData *field,
                                          const tess_sharding *sharding) {
  return set_text(field, tess_memory_kind_name(sharding->spec.memory_kind));
}

static Ifrt__Devices devices_of(const tess_sharding *sharding) {
  Ifrt__Devices devices = IFRT__DEVICES__INIT;
  devices.n_device_ids = (size_t)sharding->spec.mesh->device_count;
  devices.device_ids = (int32_t *)sharding->devices;
  return devices;
}

static Ifrt__Shape shape_of(const tess_shape *shape) {
  Ifrt__Shape message = IFRT__SHAPE__INIT;
  message.n_dims = (size_t)shape->ndim;
  message.dims = (int64_t *)shape->dims;
  return message;
}

static ProtobufCBinaryData pack_single(const tess_sharding *sharding) {
  Ifrt__Single single = IFRT__SINGLE__INIT;
  single.device_id = sharding->devices[0];
  single.has_device_id = single.device_id != 0;
  single.has_memory_kind = set_memory_kind(&single.memory_kind, sharding);
  return pack(&single.base);
}

static ProtobufCBinaryData pack_opaque(const tess_sharding *sharding) {
  Ifrt__Devices devices = devices_of(sharding);
  Ifrt__Opaque opaque = IFRT__OPAQUE__INIT;
  opaque.devices = &devices;
  opaque.has_memory_kind = set_memory_kind(&opaque.memory_kind, sharding);
  return pack(&opaque.base);
}

static ProtobufCBinaryData pack_even(const tess_sharding *sharding) {
  tess_box box;
  tess_sharding_box(sharding, sharding->shape, sharding->devices[0], &box);
  Ifrt__Devices devices = devices_of(sharding);
  Ifrt__Shape shape = shape_of(&sharding->shape), shard = shape_of(&box.shape);
  Ifrt__Even even = IFRT__EVEN__INIT;
  even.devices = &devices;
  even.shape = &shape;
  even.shard_shape = &shard;
  even.has_memory_kind = set_memory_kind(&even.memory_kind, sharding);
  even.is_fully_replicated = tess_shape_equal(box.shape, sharding->shape);
  even.has_is_fully_replicated = even.is_fully_replicated;
  return pack(&even.base);
}

static ProtobufCBinaryData pack_concrete(const tess_sharding *sharding) {
  const int count = sharding->spec.mesh->device_count;
  TESS_AUTO_FREE tess_box *boxes = TESS_NEW(tess_box, count);
  TESS_AUTO_FREE Ifrt__Shape *shards = TESS_NEW(Ifrt__Shape, count);
  TESS_AUTO_FREE Ifrt__Shape **listed = TESS_NEW(Ifrt__Shape *, count);
  for (int i = 0; i < count; i++) {
    tess_sharding_box(sharding, sharding->shape, sharding->devices[i], &boxes[i]);
    shards[i] = shape_of(&boxes[i].shape);
    listed[i] = &shards[i];
  }
  Ifrt__Devices devices = devices_of(sharding);
  Ifrt__Shape shape = shape_of(&sharding->shape);
  Ifrt__Concrete concrete = IFRT__CONCRETE__INIT;
  concrete.devices = &devices;
  concrete.shape = &shape;
  concrete.n_shard_shapes = (size_t)count;
  concrete.shard_shapes = listed;
  concrete.has_memory_kind = set_memory_kind(&concrete.memory_kind, sharding);
  return pack(&concrete.base);
}

static ProtobufCBinaryData pack_payload(const tess_sharding *sharding) {
  switch (sharding->kind) {
    case TESS_SHARDING_SINGLE: return pack_single(sharding);
    case TESS_SHARDING_OPAQUE: return pack_opaque(sharding);
    case TESS_SHARDING_EVEN: return pack_even(sharding);
    default: return pack_concrete(sharding);
  }
}

static tess_status check_expressible(const tess_sharding *sharding) {
  if (sharding->kind != TESS_SHARDING_NAMED && !sharding->placed) return TESS_OK;
  tess_fail(TESS_ERROR_UNSUPPORTED, "%s",
            sharding->placed
                ? "IFRT carries no origins, and these concrete shards are not a row-major grid"
                : "IFRT has no message for a named sharding, only for single, opaque, even and "
                  "concrete ones");
  return tess_sharding_blame(sharding, "cannot be written");
}

tess_status tess_wire_write(const tess_sharding *sharding, tess_ifrt_message message, void *bytes,
                            size_t capacity, size_t *size) {
  TESS_TRY(tess_wire_check_message(message));
  TESS_TRY(check_expressible(sharding));
  Ifrt__Serialized serialized = IFRT__SERIALIZED__INIT;
  serialized.has_type_name = set_text(&serialized.type_name, tess_wire_type_name(sharding->kind));
  serialized.data = pack_payload(sharding);
  serialized.has_data = serialized.data.len > 0;
  TESS_AUTO_FREE uint8_t *payload = serialized.data.data;
  Ifrt__Envelope envelope = IFRT__ENVELOPE__INIT;
  envelope.serialized_sharding = &serialized;

  const ProtobufCMessage *outer =
      message == TESS_IFRT_SERIALIZED ? &serialized.base : &envelope.base;
  *size = protobuf_c_message_get_packed_size(outer);
  if (!bytes) return TESS_OK;
  if (capacity < *size) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the message has %zu bytes, and there is room for %zu",
                     *size, capacity);
  }
  protobuf_c_message_pack(outer, bytes);
  return TESS_OK;
}
