/* Jansson reports a failed allocation as malformed input, or drops a character and continues. A
 * good checkpoint would then seem damaged, so within Tessera's calls such a failure ends the job,
 * as its own do. Jansson has one allocator for the process: this one passes every request on to the
 * one that it found, and changes nothing for the program's own JSON. */
#include "io/manifest/json.h"

#include <errno.h>

#include "core/unwind.h"

static json_malloc_t next_malloc;
static json_free_t next_free;

static void *allocate(size_t bytes) {
  void *memory = next_malloc(bytes);
  if (memory) return memory;
  const tess_fault_route route = tess_route_faults((tess_fault_route){0});
  tess_route_faults(route);
  const bool within_a_call = route.end_job != NULL || tess_catcher() != NULL;
  tess_json_require(!within_a_call);
  return NULL;
}

__attribute__((constructor)) static void install_allocator(void) {
  json_get_alloc_funcs(&next_malloc, &next_free);
  json_set_alloc_funcs(allocate, next_free);
}

/* The library may be unloaded before Jansson is. */
__attribute__((destructor)) static void remove_allocator(void) {
  json_malloc_t current;
  json_get_alloc_funcs(&current, NULL);
  if (current == allocate) json_set_alloc_funcs(next_malloc, next_free);
}

void tess_json_require(bool succeeded) {
  if (!succeeded) tess_fatal(TESS_ERROR_MEMORY, "out of host memory for a file's records");
}

bool tess_json_is_text(const char *text) {
  errno = 0;
  TESS_AUTO(json_t) string = json_string(text);
  tess_json_require(string || errno != ENOMEM);
  return string != NULL;
}
