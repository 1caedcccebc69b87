/* Fuzzes the reader of IFRT's messages. An input is tried as each of the two outer messages, and as
 * the payload of each kind, so that a change of its length need not break what is around it. */
#include <ifrt.pb-c.h>
#include <string.h>

#include "fuzz/sound_sharding.h"

static void try_message(tess_ifrt_message message, const uint8_t *data, size_t size) {
  TESS_AUTO(tess_sharding) sharding = tess_wire_read(message, data, size, 12);
  if (sharding) require_sound(sharding);
}

static void try_payload(tess_sharding_kind kind, const uint8_t *data, size_t size) {
  const char *name = tess_wire_type_name(kind);
  Ifrt__Serialized outer = IFRT__SERIALIZED__INIT;
  outer.has_type_name = outer.has_data = true;
  outer.type_name = (ProtobufCBinaryData){strlen(name), (uint8_t *)name};
  outer.data = (ProtobufCBinaryData){size, (uint8_t *)data};
  TESS_AUTO_FREE uint8_t *bytes = TESS_NEW(uint8_t, ifrt__serialized__get_packed_size(&outer));
  try_message(TESS_IFRT_SERIALIZED, bytes, ifrt__serialized__pack(&outer, bytes));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  try_message(TESS_IFRT_SERIALIZED, data, size);
  try_message(TESS_IFRT_SHARDING_PROTO, data, size);
  for (int kind = TESS_SHARDING_SINGLE; kind <= TESS_SHARDING_OPAQUE; kind++) {
    try_payload((tess_sharding_kind)kind, data, size);
  }
  return 0;
}
