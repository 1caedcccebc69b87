/* bench_pencils [SIDE]: the transposes of a distributed FFT, on a cube of complex128 in the
 * caller's buffers, 256 on a side by default. A run goes from a split of axis 0 to a split of axis
 * 1, and back. The peer packs and calls MPI_Alltoall. It needs one pass beside that call each way,
 * since the messages lie in place on the side where axis 1 is split. */
#include <complex.h>
#include <stdlib.h>
#include <string.h>

#include "contest.h"

enum { ROUNDS = 11 };

typedef struct pencils {
  int64_t side, share, count;
  double complex *first;  /* [share, side, side] */
  double complex *second; /* [side, share, side] */
  double complex *packed; /* [ranks, share, share, side] */
  tess_transfer *transfers[2];
  tess_array *arrays[2];
  bool checks; /* each half of a run then starts from a blank target, and its result is checked */
} pencils;

static double complex value_at(const pencils *cube, bool second, int64_t i) {
  const int64_t slab = cube->share * cube->side;
  const int64_t index =
      second ? i / slab * cube->side * cube->side + rank * slab + i % slab : rank * cube->count + i;
  return (double)index - (double)index * I;
}

static void there_and_back(pencils *cube, void (*transpose)(pencils *cube, bool back)) {
  for (int back = 0; back < 2; back++) {
    double complex *target = back ? cube->first : cube->second;
    if (cube->checks) memset(target, 0, (size_t)cube->count * sizeof *target);
    transpose(cube, back);
    for (int64_t i = 0; cube->checks && i < cube->count; i++)
      require(target[i] == value_at(cube, !back, i), "a transpose is wrong");
  }
}

static void pack(pencils *cube, bool unpacks) {
  const int64_t slab = cube->share * cube->side;
  for (int64_t plane = 0; plane < cube->share; plane++) {
    for (int64_t peer = 0; peer < ranks; peer++) {
      double complex *in_place = cube->first + (plane * ranks + peer) * slab;
      double complex *packed = cube->packed + (peer * cube->share + plane) * slab;
      memcpy(unpacks ? in_place : packed, unpacks ? packed : in_place,
             (size_t)slab * sizeof *packed);
    }
  }
}

static void by_alltoall(pencils *cube, bool back) {
  const int each = (int)(cube->count / ranks);
  if (!back) pack(cube, false);
  MPI_Alltoall(back ? cube->second : cube->packed, each, MPI_C_DOUBLE_COMPLEX,
               back ? cube->packed : cube->second, each, MPI_C_DOUBLE_COMPLEX, MPI_COMM_WORLD);
  if (back) pack(cube, true);
}

static void by_transfer(pencils *cube, bool back) {
  check(tess_transfer_run(cube->transfers[back]));
}

static void by_reshard(pencils *cube, bool back) {
  check(tess_reshard_into(cube->arrays[!back], cube->arrays[back]));
}

static void run_alltoall(void *cube) { there_and_back(cube, by_alltoall); }
static void run_transfer(void *cube) { there_and_back(cube, by_transfer); }
static void run_reshard(void *cube) { there_and_back(cube, by_reshard); }

static void plan(pencils *cube) {
  const tess_shape shape = TESS_SHAPE(cube->side, cube->side, cube->side);
  tess_state *states[2];
  for (int axis = 0; axis < 2; axis++) {
    tess_block block = {sizeof block, TESS_C128, shape, shape,
                        .data = axis ? cube->second : cube->first};
    block.shape.dims[axis] = cube->share;
    block.origin[axis] = rank * cube->share;
    states[axis] = tess_state_create(ctx);
    check(tess_state_add_block(states[axis], "u", &block));
    cube->arrays[axis] =
        tess_from_tile(ctx, TESS_C128, shape, block.data,
                       tess_sharding_from_local(ctx, shape, block.shape, block.origin),
                       TESS_OPTIONS(tess_tile_options, .wrap = 1));
    check(tess_status_of(cube->arrays[axis]));
  }
  for (int back = 0; back < 2; back++) {
    cube->transfers[back] = tess_transfer_create(states[back], states[!back], NULL);
    check(tess_status_of(cube->transfers[back]));
  }
}

int main(int argc, char **argv) {
  pencils cube = {begin_benchmark(argc, argv, 256, 1024), .checks = true};
  require(cube.side % ranks == 0, "MPI_Alltoall needs a side that the ranks divide");
  cube.share = cube.side / ranks;
  cube.count = cube.share * cube.side * cube.side;
  const int64_t bytes = cube.count * (int64_t)sizeof(double complex);
  cube.first = touched_memory(bytes);
  cube.second = touched_memory(bytes);
  cube.packed = touched_memory(bytes);
  for (int64_t i = 0; i < cube.count; i++) cube.first[i] = value_at(&cube, false, i);
  plan(&cube);
  const contender contenders[] = {{"packing and MPI_Alltoall", run_alltoall},
                                  {"Tessera, a transfer", run_transfer},
                                  {"Tessera, wrapped arrays", run_reshard}};
  for (int i = 0; i < 3; i++) contenders[i].run(&cube);
  cube.checks = false;
  if (rank == 0) printf("there and back\n");
  hold_contest(contenders, 3, &cube, ROUNDS);
  free(cube.first);
  free(cube.second);
  free(cube.packed);
  return end_benchmark();
}
