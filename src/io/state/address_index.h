/* A hash table from addresses to places in a list, kept in a Jansson object. */
#ifndef TESS_IO_STATE_ADDRESS_INDEX_H
#define TESS_IO_STATE_ADDRESS_INDEX_H

#include <stdio.h>

#include "io/manifest/json.h"

typedef struct tess_address_key {
  char text[24];
} tess_address_key;

static inline tess_address_key tess_address_key_of(const void *address) {
  tess_address_key key;
  snprintf(key.text, sizeof key.text, "%p", address);
  return key;
}

/* -1 if the index lacks it. */
static inline int64_t tess_address_find(const json_t *index, const void *address) {
  const json_t *place = json_object_get(index, tess_address_key_of(address).text);
  return place ? json_integer_value(place) : -1;
}

static inline void tess_address_set(json_t *index, const void *address, int64_t place) {
  const tess_address_key key = tess_address_key_of(address);
  tess_json_require(json_object_set_new_nocheck(index, key.text, json_integer(place)) == 0);
}

#endif
