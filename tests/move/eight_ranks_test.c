/* A reshard that other systems do by replicating the array. */
#include "array/tiles.h"

TEST(no_rank_receives_more_than_its_new_tile) {
  tess_mesh *mesh = tess_mesh_create(ctx, "x=4,y=2");
  tess_array *x =
      tess_iota(ctx, TESS_F32, TESS_SHAPE(16, 16, 16), tess_sharding_named(mesh, "y,_,x"));
  assert_iota(tess_reshard(x, tess_sharding_named(mesh, "_,x*y,_")));
  assert_in_range(counters_now().received_bytes, 1, 512 * sizeof(float));
}

SUITE_MAIN
