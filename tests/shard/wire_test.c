/* IFRT's protobuf messages. The payloads are as protoc encodes them from IFRT's field numbers. */
#include <stdlib.h>
#include <string.h>

#include "shard/imagined.h"

typedef struct message {
  size_t size;
  uint8_t bytes[256];
} message;

static message from_hex(const char *hex) {
  message made = {0};
  for (char *end; *hex; hex = end) made.bytes[made.size++] = (uint8_t)strtol(hex, &end, 16);
  return made;
}

/* A length-delimited field of under 128 bytes. proto3 leaves an empty one out. */
static void add_field(message *to, int number, const void *bytes, size_t size) {
  if (size == 0) return;
  to->bytes[to->size++] = (uint8_t)(number << 3 | 2);
  to->bytes[to->size++] = (uint8_t)size;
  memcpy(to->bytes + to->size, bytes, size);
  to->size += size;
}

static message serialized(const char *kind, const char *payload_hex) {
  char name[64];
  snprintf(name, sizeof name, "xla::ifrt::%sSharding", kind);
  const message payload = from_hex(payload_hex);
  message made = {0};
  add_field(&made, 1, name, strlen(name));
  add_field(&made, 2, payload.bytes, payload.size);
  return made;
}

static tess_sharding *read_payload(tess_context *ctx, const char *kind, const char *hex) {
  const message given = serialized(kind, hex);
  return tess_sharding_from_ifrt(ctx, TESS_IFRT_SERIALIZED, given.bytes, given.size);
}

static void expect_both_ways(tess_context *ctx, const char *text, tess_ifrt_message form,
                             const message *expected) {
  message written;
  assert_ok(tess_sharding_to_ifrt(tess_sharding_parse(ctx, text), form, written.bytes,
                                  expected->size, &written.size));
  assert_int_equal(written.size, expected->size);
  assert_memory_equal(written.bytes, expected->bytes, expected->size);
  tess_sharding *read = tess_sharding_from_ifrt(ctx, form, expected->bytes, expected->size);
  assert_made(read);
  assert_string_equal(tess_sharding_text(read), text);
}

#define EVEN "0a 04 0a 02 00 01 12 04 0a 02 04 06 1a 04 0a 02 02 06"

static const char *const vectors[][3] = {
    {"even([4,6]; [2,6]) on 0-1", "ConcreteEven", EVEN},
    {"concrete([300,2]; [200,2], [0,2], [100,2]) on 2,0-1 in device", "Concrete",
     "0a 05 0a 03 02 00 01 12 05 0a 03 ac 02 02 1a 05 0a 03 c8 01 02 1a 04 0a 02 00 02 1a 04 0a 02 "
     "64 02 22 06 64 65 76 69 63 65"},
    {"opaque on 0-1 in pinned_host", "Opaque",
     "0a 04 0a 02 00 01 12 0b 70 69 6e 6e 65 64 5f 68 6f 73 74"},
    {"single(3)", "SingleDevice", "08 03"},
    {"single(0)", "SingleDevice", ""},
    {"even([]; []) on 0-1", "ConcreteEven", "0a 04 0a 02 00 01 12 00 1a 00 28 01"},
};

TEST(messages_are_written_and_read_byte_for_byte) {
  IMAGINE(ctx, 4);
  for (size_t i = 0; i < sizeof vectors / sizeof *vectors; i++) {
    const message inner = serialized(vectors[i][1], vectors[i][2]);
    message outer = {0};
    add_field(&outer, 1, inner.bytes, inner.size);
    expect_both_ways(ctx, vectors[i][0], TESS_IFRT_SERIALIZED, &inner);
    expect_both_ways(ctx, vectors[i][0], TESS_IFRT_SHARDING_PROTO, &outer);
  }
}

TEST(unpacked_lists_unknown_fields_and_spelled_out_zeros_are_read) {
  static const char *const payloads[] = {
      "0a 04 08 00 08 01 12 04 08 04 08 06 1a 04 0a 02 02 06",
      "78 07 " EVEN " 82 01 02 68 69 8d 01 01 02 03 04",
      EVEN " 28 00 30 00",
  };
  IMAGINE(ctx, 2);
  for (size_t i = 0; i < sizeof payloads / sizeof *payloads; i++) {
    tess_sharding *read = read_payload(ctx, "ConcreteEven", payloads[i]);
    assert_made(read);
    assert_string_equal(tess_sharding_text(read), vectors[0][0]);
  }
}

TEST(a_message_cut_short_anywhere_is_refused) {
  IMAGINE(ctx, 4);
  const message whole = serialized(vectors[1][1], vectors[1][2]);
  for (size_t size = 0; size < whole.size; size++) {
    assert_null(tess_sharding_from_ifrt(ctx, TESS_IFRT_SERIALIZED, whole.bytes, size));
    assert_int_equal(tess_last_status(), TESS_ERROR_DAMAGED);
  }
  assert_refused(true, "its 71 bytes are cut short");
}

TEST(a_foreign_or_unsound_message_is_refused_by_its_cause) {
  static const char *const cases[][3] = {
      {"Hlo", "08 01", "its type \"xla::ifrt::HloSharding\" is not"},
      {"ConcreteEven", EVEN " 30 01", "it has version 1"},
      {"Opaque", "0a 05 0a 01 00 10 02", "its device list has version 2"},
      {"ConcreteEven", EVEN " 28 01", "marked fully replicated, but cuts [4, 6] into [2, 6]"},
      {"ConcreteEven", "0a 03 0a 01 00", "its shape is missing"},
      {"SingleDevice", "08 04", "SingleDeviceSharding: device 4 is out of range"},
      {"SingleDevice", "08 ff ff ff ff ff ff ff ff ff 01", "device -1 is out of range"},
      {"SingleDevice", "12 03 68 62 6d", "memory kind \"hbm\" is not one of"},
      {"SingleDevice", "12 07 64 65 76 69 63 65 00", "memory kind \"device?\""},
      {"Opaque", "0a 04 0a 02 01 01", "device 1 is named twice"},
      {"Opaque", "0a 00", "it lists no devices"},
      {"Concrete", "0a 03 0a 01 00 2a 00", "a dynamic shape"},
      {"Concrete", "0a 04 0a 02 00 01 12 03 0a 01 04 1a 03 0a 01 02",
       "1 shard shapes for 2 devices"},
      {"Concrete", "0a 03 0a 01 00 12 03 0a 01 04 1a 03 0a 01 03", "add up to 3"},
      {"Concrete", "0a 03 0a 01 00 12 0b 0a 09 01 01 01 01 01 01 01 01 01", "0 to 8 axes, not 9"},
      {"Concrete", "0a 03 0a 01 00 12 0c 0a 0a 80 80 80 80 10 80 80 80 80 10", "overflows"}};
  IMAGINE(ctx, 4);
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    assert_refused(!read_payload(ctx, cases[i][0], cases[i][1]), cases[i][2]);
  }
  const size_t too_many = (64 << 20) + 1;
  void *large = calloc(too_many, 1);
  assert_refused(!tess_sharding_from_ifrt(ctx, TESS_IFRT_SERIALIZED, large, too_many), "the limit");
  free(large);
}

TEST(what_ifrt_cannot_express_is_refused_by_name) {
  IMAGINE(ctx, 2);
  size_t size;
  assert_refused(tess_sharding_to_ifrt(tess_sharding_split(ctx, 0), 0, NULL, 0, &size),
                 "named(ranks=2; ranks) cannot be written: IFRT has no message for a named");
  tess_sharding *reversed = tess_sharding_parse(ctx, "concrete([4]; [1]@[3], [3]@[0])");
  assert_refused(tess_sharding_to_ifrt(reversed, 0, NULL, 0, &size), "IFRT carries no origins");
  tess_sharding *in_order = tess_sharding_parse(ctx, "concrete([4]; [1]@[0], [3]@[1])");
  assert_ok(tess_sharding_to_ifrt(in_order, 0, NULL, 0, &size));
  char room[8];
  assert_refused(tess_sharding_to_ifrt(in_order, 0, room, sizeof room, &size), "room for 8");
}
