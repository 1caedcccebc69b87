/* What every handle begins with: a reference count, and a link in the list of the scope that owns
 * it. A scope is one holder among others, so an array can keep its sharding after the scope ends.
 */
#ifndef TESS_CORE_HANDLE_H
#define TESS_CORE_HANDLE_H

#include <tessera/core.h>

typedef struct tess_handle {
  struct tess_handle *previous, *next; /* NULL outside any scope */
  tess_context *context;               /* NULL until a scope has owned it, or its mesh */
  int64_t references;
  void (*destroy)(void *self); /* frees the whole object */
} tess_handle;

/* The header of a new object, with one reference: its maker's. */
static inline tess_handle tess_handle_make(void (*destroy)(void *self)) {
  return (tess_handle){.references = 1, .destroy = destroy};
}

/* Both pass NULL by. A count is no part of an object's value, so they take const objects. */
static inline void *tess_retain(const void *object) {
  if (object) ((tess_handle *)object)->references++;
  return (void *)object;
}
void tess_drop(const void *object);

#endif
