/* Jansson's values, released by scope. */
#ifndef TESS_IO_MANIFEST_JSON_H
#define TESS_IO_MANIFEST_JSON_H

#include <jansson.h>

#include "core/memory.h"
#include "core/status.h"

TESS_DEFINE_AUTO(json_t, json_decref)

/* Takes what a Jansson call returned that can fail only for want of memory. */
void tess_json_require(bool succeeded);

/* Whether it is UTF-8, and so can be a JSON string. */
bool tess_json_is_text(const char *text);

static inline json_t *tess_json_integers(const int64_t *values, int64_t count) {
  json_t *list = json_array();
  for (int64_t i = 0; i < count; i++) {
    tess_json_require(json_array_append_new(list, json_integer(values[i])) == 0);
  }
  return list;
}

#endif
