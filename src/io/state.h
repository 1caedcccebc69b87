/* A state's members, and the entries that they become in a file. */
#ifndef TESS_IO_STATE_H
#define TESS_IO_STATE_H

#include "array/array.h"
#include "io/format.h"
#include "io/json.h"

typedef struct tess_member {
  char *name;
  tess_entry_kind kind;
  tess_dtype dtype;  /* in the file, like `shape` */
  tess_shape shape;  /* of an array that is not opaque */
  tess_array *array; /* held; or NULL, and then `value` is the caller's variable */
  void *value;
  int64_t capacity; /* of `value`, in bytes */
  bool snapshot;    /* it is not meant to follow the array that it was made from */
  bool warned;      /* of its old values */
} tess_member;

/* Asked before each save, on every rank. A failure refuses the save. */
typedef struct tess_guard {
  tess_status (*allows_save)(const void *owner);
  const void *owner; /* a handle, held */
} tess_guard;

struct tess_state {
  tess_handle handle;
  json_t *names;
  json_t *arrays; /* a set of the members' addresses */
  tess_member *members;
  int64_t count;
  tess_guard *guards;
  int64_t guard_count;

  struct tess_saving *saving; /* the background save under way (a handle), or NULL */

  /* On the first rank: the last checkpoint's, which serves again while its index is the same. */
  tess_outline outline;
  uint64_t index_check;
};

bool tess_state_holds(const tess_state *state, const tess_array *array);

void tess_state_add_guard(tess_state *state, tess_guard guard);

/* One entry's worth of a member: all of it, or one device's value of an opaque array. */
typedef struct tess_slot {
  const tess_member *member;
  tess_shape shape; /* in memory; of a string, its capacity */
  int device;       /* opaque only: its place among the sharding's devices, and its rank; else -1 */
  int holder;
  int device_count;
} tess_slot;

/* Collective. Refuses a state whose members differ between the ranks. */
tess_status tess_state_check_alike(const tess_state *state);

/* Collective, since only its holder knows the shape of an opaque value. The caller frees them. */
tess_slot *tess_state_slots(const tess_state *state, int64_t *count);

/* The slot's shape in a file; of a string, its capacity. */
tess_shape tess_slot_shape_in_file(const tess_slot *slot);

/* The slot's name in a file where its member is called `name`. The caller frees it. */
char *tess_slot_name(const tess_slot *slot, const char *name);

#endif
