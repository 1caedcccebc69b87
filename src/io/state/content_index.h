/* Numbers distinct contents from 0, by a hash of 128 bits that is kept in a Jansson object. */
#ifndef TESS_IO_STATE_CONTENT_INDEX_H
#define TESS_IO_STATE_CONTENT_INDEX_H

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "io/manifest/json.h"

/* The number of the same bytes if the index has met them, and otherwise the next. */
static inline int64_t tess_content_number(json_t *index, const void *data, int64_t bytes) {
  const XXH128_hash_t hash = XXH3_128bits(data, (size_t)bytes);
  char key[33];
  snprintf(key, sizeof key, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
  const json_t *known = json_object_get(index, key);
  if (known) return json_integer_value(known);
  const int64_t number = (int64_t)json_object_size(index);
  tess_json_require(json_object_set_new_nocheck(index, key, json_integer(number)) == 0);
  return number;
}

#endif
