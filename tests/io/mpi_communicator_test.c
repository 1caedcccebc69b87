/* MPI-IO on a caller's communicator. */
#include <hdf5.h>
#include <tessera/mpi.h>

#include "io/files.h"

static void assert_hdf5_reads_iota(const char *path) {
  int32_t values[81];
  const hid_t file = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
  const hid_t dataset = H5Dopen2(file, "iota", H5P_DEFAULT);
  assert_true(H5Dread(dataset, H5T_NATIVE_INT32, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0);
  assert_true(H5Dclose(dataset) >= 0 && H5Fclose(file) >= 0);
  for (int i = 0; i < 81; i++) assert_int_equal(values[i], i);
}

TEST(collective_writes_on_a_cartesian_communicator_never_corrupt) {
  const char *path = path_of("cartesian.h5");
  MPI_Comm grid;
  MPI_Cart_create(MPI_COMM_WORLD, 1, (int[]){3}, (int[]){0}, 0, &grid);
  if (grid != MPI_COMM_NULL) {
    tess_context *three = tess_init_mpi(grid, NULL);
    tess_state *state = tess_state_create(three);
    tess_array *iota = tess_iota(three, TESS_I32, TESS_SHAPE(9, 9), tess_sharding_split(three, 1));
    assert_ok(tess_state_add(state, "iota", iota));
    for (int i = 0; i < 50; i++) {
      assert_ok(tess_save(state, path, TESS_OPTIONS(tess_save_options, .engine = "mpio")));
      if (rank == 0) assert_hdf5_reads_iota(path);
    }
    assert_ok(tess_finalize(three));
    MPI_Comm_free(&grid);
  }
  assert_ok(tess_barrier(ctx));
}
