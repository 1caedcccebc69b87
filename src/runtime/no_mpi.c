/* tess_init in a build without MPI, where it gives one rank. */
#include "runtime/startup.h"

tess_context *tess_init(int *argc, char ***argv, const tess_init_options *options) {
  (void)argc;
  (void)argv;
  static const tess_isolation isolation = {
      "this Tessera was built without MPI",
      "Join the processes with tess_init_link, or use a build with MPI"};
  const tess_link alone = {sizeof alone, .rank_count = 1};
  tess_startup startup = tess_startup_over(&alone);
  startup.isolation = &isolation;
  return tess_context_open(&startup, options);
}
