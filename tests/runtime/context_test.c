/* Contexts: their settings, and two of them side by side. */
#include <string.h>

#include "array/tiles.h"

static tess_context *open_with(const char *variable, const char *value,
                               const tess_init_options *options) {
  const char *before = getenv(variable);
  TESS_AUTO_FREE char *kept = before ? tess_format("%s", before) : NULL;
  if (value) setenv(variable, value, 1);
  tess_context *context = tess_init(NULL, NULL, options);
  kept ? setenv(variable, kept, 1) : unsetenv(variable);
  return context;
}

TEST(a_bad_setting_is_an_error_that_names_it) {
  static const char *const settings[][3] = {
      {"TESSERA_DEVICE", "gpu", "TESSERA_DEVICE is \"gpu\", not one of auto, cpu, cuda"},
      {"TESSERA_TRANSPORT", "MPI", "not one of auto, mpi, nccl"},
      {"TESSERA_CPU", "sse9", "TESSERA_CPU is \"sse9\""},
      {"TESSERA_THREADS", "1.5", "TESSERA_THREADS is \"1.5\", not a whole number"},
      {"TESSERA_TIMEOUT", "10s", "TESSERA_TIMEOUT is \"10s\", not a number"},
      {"TESSERA_TIMEOUT", "nan", "TESSERA_TIMEOUT is \"nan\""},
      {"TESSERA_TIMEOUT", "-1", "TESSERA_TIMEOUT is \"-1\""},
      {"TESSERA_SCRATCH_BYTES", "100", "must be at least 4096"},
      {"TESSERA_POISON", "\033[2J", "TESSERA_POISON is \"\\x1b[2J\""}};
  for (int i = 0; i < TESS_COUNT(settings); i++) {
    assert_refused(!open_with(settings[i][0], settings[i][1], NULL), settings[i][2]);
  }
  assert_refused(!tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .threads = -2)),
                 "the option for TESSERA_THREADS is -2");
  assert_refused(!tess_init(NULL, NULL, &(tess_init_options){0}), "set it to sizeof");
}

TEST(a_setting_that_one_rank_has_fails_them_all) {
  if (ranks == 1) skip();
  assert_refused(!open_with("TESSERA_TIMEOUT", rank == 1 ? "soon" : NULL, NULL),
                 "rank 1: TESSERA_TIMEOUT is \"soon\"");
  assert_refused(!open_with("TESSERA_SCRATCH_BYTES", rank == 1 ? "8192" : NULL, NULL),
                 "rank 1: TESSERA_SCRATCH_BYTES differs from rank 0's");
}

TEST(a_named_transport_never_falls_back) {
  assert_refused(
      !tess_init(NULL, NULL, TESS_OPTIONS(tess_init_options, .device = "cpu", .transport = "nccl")),
      "the transport nccl needs a GPU");
}

TEST(an_option_comes_before_its_variable) {
  tess_context *context = open_with("TESSERA_CPU", "nonsense",
                                    TESS_OPTIONS(tess_init_options, .device = "cpu",
                                                 .transport = "mpi", .cpu_level = "baseline"));
  tess_setup setup = {.size = sizeof setup};
  assert_ok(tess_read_setup(context, &setup));
  assert_string_equal(setup.device, "cpu");
  assert_string_equal(setup.transport, has_mpi ? "mpi" : "link");
  assert_string_equal(setup.cpu_level, "baseline");
  assert_ok(tess_finalize(context));
}

TEST(two_contexts_move_at_once_and_share_no_handles) {
  tess_context *other = tess_init(NULL, NULL, NULL);
  const tess_shape shape = TESS_SHAPE(50, 60);
  tess_array *ours = tess_iota(ctx, TESS_F32, shape, tess_sharding_split(ctx, 0));
  tess_array *theirs = iota_terms(other, shape);
  tess_array *columns = tess_reshard_begin(ours, tess_sharding_split(ctx, 1));
  assert_ramp(tess_reshard(theirs, tess_sharding_split(other, 1)), ranks, 0);
  assert_refused(!tess_reshard(ours, tess_sharding_split(other, 1)), "context");
  assert_refused(tess_reshard_into(ours, theirs), "context");

  assert_made(tess_reshard_begin(theirs, tess_sharding_replicated(other)));
  tess_scope_open(other);
  assert_ok(tess_finalize(other));
  assert_iota(columns);
}

TEST(an_imagined_context_makes_no_arrays) {
  tess_context *imagined = tess_imagine(8, 0);
  assert_refused(!tess_zeros(imagined, TESS_F32, TESS_SHAPE(8), tess_sharding_split(imagined, 0)),
                 "imagined");
  assert_refused(tess_barrier(imagined), "imagined");
  assert_ok(tess_finalize(imagined));
}

SUITE_MAIN
