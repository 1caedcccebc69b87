/* Seeded random shapes and shardings, made through the public API alone. The same seed draws the
 * same on every rank. Handles belong to the innermost scope. Link tessera_test_draw. */
#ifndef TESS_TESTS_SHARD_DRAW_H
#define TESS_TESTS_SHARD_DRAW_H

#include <tessera/context.h>
#include <tessera/sharding.h>

enum { DRAW_MAX_RANKS = 64 };

/* The kinds to draw from, as bits. */
enum {
  DRAW_SINGLE = 1,
  DRAW_EVEN = 2,
  DRAW_CONCRETE = 4,  /* a grid, uneven, with or without origins */
  DRAW_IRREGULAR = 8, /* concrete tiles cut at random, with unequal numbers of replicas */
  DRAW_NAMED = 16,
  DRAW_PARTIAL = 32, /* named ones may have a pending sum, maximum or minimum */
  DRAW_PLAIN = DRAW_SINGLE | DRAW_EVEN | DRAW_CONCRETE | DRAW_IRREGULAR | DRAW_NAMED,
  DRAW_ANY = DRAW_PLAIN | DRAW_PARTIAL
};

typedef struct drawn_sharding {
  tess_sharding *sharding; /* half of them are on a shuffled list, or a subset, of the ranks */
  int terms;               /* 1 unless a reduction is pending */
  tess_reduction reduction;
  int term[DRAW_MAX_RANKS]; /* which one each rank holds; replicas of a term must be equal */
} drawn_sharding;

typedef struct drawn_move {
  tess_shape shape;
  drawn_sharding source, target;
} drawn_move;

/* 0 to 4 axes (rarely 8) and at most 600 elements, with extents of 0, 1 and primes among them. */
tess_shape draw_shape(uint64_t *seed);
tess_dtype draw_dtype(uint64_t *seed);

/* One that fits the shape. */
drawn_sharding draw_sharding(tess_context *ctx, uint64_t *seed, tess_shape shape, unsigned kinds);

/* A named one. Those drawn with the same `mesh_seed` are on equal meshes. */
drawn_sharding draw_on_mesh(tess_context *ctx, uint64_t *seed, uint64_t mesh_seed, tess_shape shape,
                            unsigned kinds);

/* Where `kinds` has DRAW_NAMED, half of the pairs are near each other on one mesh, so that every
 * collective comes up. */
drawn_move draw_move(tess_context *ctx, uint64_t *seed, unsigned kinds);

#endif
