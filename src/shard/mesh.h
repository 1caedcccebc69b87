/* A mesh arranges some of the ranks as a grid with named axes. It never changes once made. */
#ifndef TESS_SHARD_MESH_H
#define TESS_SHARD_MESH_H

#include "core/handle.h"
#include "core/memory.h"

enum { TESS_MAX_MESH_AXES = 16, TESS_MESH_NAME_BYTES = 32 };

struct tess_mesh {
  tess_handle handle;
  int axis_count;
  int sizes[TESS_MAX_MESH_AXES];
  char names[TESS_MAX_MESH_AXES][TESS_MESH_NAME_BYTES];
  int device_count;                /* the product of the sizes */
  int *devices;                    /* the rank at each row-major position */
  int rank_count;                  /* of the whole context */
  int *positions;                  /* of each rank, or -1 */
  uint64_t hash;                   /* of the sizes and devices */
  int strides[TESS_MAX_MESH_AXES]; /* of each axis, in positions */
  bool in_order;                   /* the devices are 0, 1, 2, ... */
  uint64_t devices_hash;
};
TESS_DEFINE_AUTO(tess_mesh, tess_drop)

typedef struct tess_mesh_axes {
  int count;
  int sizes[TESS_MAX_MESH_AXES]; /* one may be -1: what the others leave */
  char names[TESS_MAX_MESH_AXES][TESS_MESH_NAME_BYTES];
} tess_mesh_axes;

/* Some of a context's ranks, in an order. Without `ranks`, all of them, rising. */
typedef struct tess_devices {
  const int *ranks;
  int64_t count;
  int rank_count;
} tess_devices;

tess_status tess_rank_check(int64_t rank, int rank_count);

/* Refuses an empty list, a rank out of range and one named twice. Sets `count` for all ranks. */
tess_status tess_devices_check(tess_devices *devices);

/* Of axes with sound names, and checked devices. NULL, with a message, if they do not fit. */
tess_mesh *tess_mesh_make(const tess_mesh_axes *axes, tess_devices devices);

/* From text such as "data=-1,model=2". `devices` may be NULL for all ranks in order. The caller
 * holds the one reference. NULL, with a message, if the text or the devices are wrong. */
tess_mesh *tess_mesh_parse(const char *axes, const int *devices, int device_count, int rank_count);

/* The same grid of the same ranks, whatever the axes are called. */
bool tess_mesh_same(const tess_mesh *a, const tess_mesh *b);

/* The same ranks in the same order, whatever the grid. */
bool tess_mesh_same_devices(const tess_mesh *a, const tess_mesh *b);

/* The same ranks, in any order. */
bool tess_mesh_same_ranks(const tess_mesh *a, const tess_mesh *b);

/* False when the mesh leaves the rank out. */
bool tess_mesh_locate(const tess_mesh *mesh, int rank, int *coordinates);

/* The product of the sizes of the axes whose bits are set. */
int tess_mesh_span(const tess_mesh *mesh, uint32_t axes);

/* The index of the axis of that name, or -1 with a message that lists the axes. */
int tess_mesh_find_axis(const tess_mesh *mesh, const char *name);

#endif
