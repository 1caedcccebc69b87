/* Shardings as XLA IFRT's protobuf messages (ifrt.proto). */
#ifndef TESS_SHARD_WIRE_H
#define TESS_SHARD_WIRE_H

#include "shard/sharding.h"

enum { TESS_MAX_WIRE_BYTES = 64 << 20 };

/* As tess_sharding_to_ifrt. */
tess_status tess_wire_write(const tess_sharding *sharding, tess_ifrt_message message, void *bytes,
                            size_t capacity, size_t *size);

/* The caller holds the one reference. NULL, with a message, for anything but a sound sharding. */
tess_sharding *tess_wire_read(tess_ifrt_message message, const void *bytes, size_t size,
                              int rank_count);

/* What both directions share. The type name is that of a kind up to TESS_SHARDING_OPAQUE. */
const char *tess_wire_type_name(tess_sharding_kind kind);
tess_status tess_wire_check_message(tess_ifrt_message message);

#endif
