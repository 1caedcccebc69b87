/* Creating a file through MPI-IO, under an imitation of Open MPI's Lustre driver and under ROMIO.
 */
#include <fcntl.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/files.h"

enum { TARGETS = 48, LUSTRE_MOST_STRIPES = 2000 };

static struct {
  bool fails_after_creating;
  long count, bytes; /* of the last file that was striped */
} lustre;

static long number_in(MPI_Info hints, const char *key) {
  char text[64] = "";
  int found = 0;
  if (hints != MPI_INFO_NULL) MPI_Info_get(hints, key, sizeof text - 1, text, &found);
  return strtol(text, NULL, 10);
}

/* The driver takes a negative number for no request. For any other it has Lustre create the file,
 * with no more stripes than targets, and then opens it with the caller's mode. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int MPI_File_open(MPI_Comm comm, const char *path, int mode,
                                                         MPI_Info hints, MPI_File *file) {
  const long count = number_in(hints, "stripe_width"), bytes = number_in(hints, "stripe_size");
  if ((mode & MPI_MODE_CREATE) && (count > 0 || bytes > 0) && count <= LUSTRE_MOST_STRIPES) {
    const int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (descriptor >= 0) {
      lustre.count = count < TARGETS ? count : TARGETS;
      lustre.bytes = bytes;
      close(descriptor);
    }
    if (lustre.fails_after_creating) return MPI_ERR_IO;
  }
  return PMPI_File_open(comm, path, mode, hints, file);
}

static tess_status save(const char *name, const tess_save_options *options) {
  tess_array *x = patterned(TESS_F32, TESS_SHAPE(5, 7), 1, tess_sharding_split(ctx, 0));
  lustre.count = lustre.bytes = 0;
  TESS_TRY(tess_save(state_of("x", x, NULL), path_of(name), options));
  assert_patterned(tess_load(ctx, path_of(name), "x", tess_sharding_split(ctx, 1)), 1);
  return TESS_OK;
}

TEST(a_striped_save_gets_its_stripes_under_either_engine) {
  for (int mpio = 0; mpio < 2; mpio++) {
    assert_ok(save("striped.h5", TESS_OPTIONS(tess_save_options, .engine = mpio ? "mpio" : "direct",
                                              .stripe_count = 4, .stripe_bytes = MIB)));
    assert_int_equal(most_over_ranks(lustre.count), 4);
    assert_int_equal(most_over_ranks(lustre.bytes), MIB);
  }
  assert_int_equal(count_files("striped*"), 1);
}

TEST(a_stripe_count_of_minus_one_takes_every_target) {
  assert_ok(save("all.h5", TESS_OPTIONS(tess_save_options, .stripe_count = -1)));
  assert_int_equal(most_over_ranks(lustre.count), TARGETS);
  setenv("TESSERA_IO_STRIPE_COUNT", "-1", 1);
  assert_ok(save("all.safetensors", NULL));
  unsetenv("TESSERA_IO_STRIPE_COUNT");
  assert_int_equal(most_over_ranks(lustre.count), TARGETS);
  assert_fails(save("all.h5", TESS_OPTIONS(tess_save_options, .stripe_count = -2)),
               TESS_ERROR_ARGUMENT, "or -1 for all");
}

TEST(an_open_that_fails_after_creating_the_file_leaves_none) {
  lustre.fails_after_creating = true;
  assert_fails(save("failed.h5", TESS_OPTIONS(tess_save_options, .stripe_count = 4)), TESS_ERROR_IO,
               "cannot create a striped file");
  lustre.fails_after_creating = false;
  assert_int_equal(count_files("failed*"), 0);
}

/* Other implementations of MPI-IO take the path as it is. */
TEST(a_colon_that_romio_takes_for_a_prefix_is_named) {
  assert_ok(save("run-12:30.h5", NULL));
  const tess_save_options *const ways[] = {TESS_OPTIONS(tess_save_options, .engine = "mpio"),
                                           TESS_OPTIONS(tess_save_options, .stripe_count = 2)};
  for (int i = 0; i < COUNT(ways); i++) {
    if (save("run-12:30.h5", ways[i]) != TESS_OK) assert_refused(true, "has a colon, and ROMIO");
    assert_int_equal(count_files("run-12*"), 1);
  }
}

SUITE_MAIN
