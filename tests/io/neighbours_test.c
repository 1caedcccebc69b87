/* Files that the program, through HDF5, or another process has open too. */
#include <fcntl.h>
#include <hdf5.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "io/files.h"

static const char *plain_file(const char *name) {
  tess_array *x = patterned(TESS_I32, TESS_SHAPE(9), 3, tess_sharding_split(ctx, 0));
  assert_ok(tess_save(state_of("x", x, NULL), path_of(name),
                      TESS_OPTIONS(tess_save_options, .format = "hdf5")));
  return path_of(name);
}

static tess_array *load(const char *path) {
  return tess_load(ctx, path, "x", tess_sharding_split(ctx, 0));
}

TEST(a_file_opens_before_and_after_the_program_opens_it) {
  const char *path = plain_file("both.h5");
  const tess_scope scope = tess_scope_open(ctx);
  hid_t own = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
  assert_true(own >= 0);
  tess_file *file = tess_file_open(ctx, path, NULL);
  assert_made(file);
  assert_true(H5Fclose(own) >= 0);
  own = H5Fopen(path, H5F_ACC_RDONLY, H5P_DEFAULT);
  assert_true(own >= 0);
  assert_patterned(tess_file_load(file, "x", tess_sharding_split(ctx, 0)), 3);
  tess_scope_close(scope);
  assert_true(H5Lexists(own, "x", H5P_DEFAULT) > 0);
  assert_true(H5Fclose(own) >= 0);
}

TEST(what_the_program_has_written_and_not_flushed_is_read) {
  const char *path = plain_file("written.h5");
  int32_t *values = pattern_of(TESS_I32, 9, 4);
  const hid_t own = rank == 0 ? H5Fopen(path, H5F_ACC_RDWR, H5P_DEFAULT) : H5I_INVALID_HID;
  const hid_t dataset = rank == 0 ? H5Dopen2(own, "x", H5P_DEFAULT) : H5I_INVALID_HID;
  if (rank == 0)
    assert_true(H5Dwrite(dataset, H5T_NATIVE_INT32, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) >= 0);
  free(values);
  assert_patterned(load(path), 4);
  if (rank == 0) assert_true(H5Dclose(dataset) >= 0 && H5Fclose(own) >= 0);
}

static int leased = -1;
static volatile sig_atomic_t lease_was_broken;

static void give_up_lease(int number) {
  (void)number;
  lease_was_broken = true;
  fcntl(leased, F_SETLEASE, F_UNLCK);
}

TEST(a_file_on_which_a_lease_is_held_is_waited_for) {
  const char *path = plain_file("leased.h5");
  bool holds = false;
  if (rank == 0) {
    signal(SIGIO, give_up_lease);
    leased = open(path, O_RDWR);
    holds = fcntl(leased, F_SETLEASE, F_WRLCK) == 0;
  }
  if (total_over_ranks(holds) == 0) skip();
  assert_patterned(load(path), 3);
  assert_int_equal(total_over_ranks(lease_was_broken), 1);
  if (rank == 0) close(leased);
}

SUITE_MAIN
