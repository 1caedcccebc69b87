/* What must hold of any sharding that a parser accepts. */
#ifndef TESS_TESTS_FUZZ_SOUND_SHARDING_H
#define TESS_TESTS_FUZZ_SOUND_SHARDING_H

#include "core/shape.h"
#include "fuzz/target.h"
#include "shard/parse.h"
#include "shard/wire.h"

/* Its distinct tiles are disjoint, and add up to the array. */
static inline void require_cover(const tess_sharding *sharding) {
  tess_shape shape = sharding->shape;
  for (int axis = 0; axis < shape.ndim; axis++) {
    if (shape.dims[axis] < 0) shape.dims[axis] = 7;
  }
  if (sharding->form == TESS_FORM_OPAQUE || tess_shape_check(shape) != TESS_OK) return;
  FUZZ_REQUIRE(tess_sharding_check(sharding, shape) == TESS_OK);
  int64_t covered = 0;
  for (int i = 0; i < sharding->spec.mesh->device_count; i++) {
    tess_box box, earlier, both;
    FUZZ_REQUIRE(tess_sharding_box(sharding, shape, sharding->devices[i], &box));
    bool seen = false;
    for (int j = 0; j < i; j++) {
      tess_sharding_box(sharding, shape, sharding->devices[j], &earlier);
      seen |= tess_box_equal(&box, &earlier);
      FUZZ_REQUIRE(tess_box_equal(&box, &earlier) || !tess_box_intersect(&box, &earlier, &both));
    }
    if (!seen) covered += tess_shape_count(box.shape);
  }
  FUZZ_REQUIRE(covered == tess_shape_count(shape));
}

static inline void require_sound(const tess_sharding *sharding) {
  const int ranks = sharding->spec.mesh->rank_count;
  require_cover(sharding);
  TESS_AUTO_FREE char *text = tess_sharding_describe(sharding);
  TESS_AUTO(tess_sharding) parsed = tess_text_parse(text, ranks);
  FUZZ_REQUIRE(parsed && tess_sharding_same(parsed, sharding));

  uint8_t bytes[4096];
  size_t size;
  const tess_status written =
      tess_wire_write(sharding, TESS_IFRT_SERIALIZED, bytes, sizeof bytes, &size);
  FUZZ_REQUIRE((written != TESS_OK) == (sharding->kind == TESS_SHARDING_NAMED || sharding->placed));
  if (written != TESS_OK) return;
  TESS_AUTO(tess_sharding) read = tess_wire_read(TESS_IFRT_SERIALIZED, bytes, size, ranks);
  FUZZ_REQUIRE(read && tess_sharding_same(read, sharding));
}

#endif
