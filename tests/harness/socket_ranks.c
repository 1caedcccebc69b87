/* Ranks that socket_launch.py started. The linker sends the program's calls of tess_init here. */
#include "harness/ranks.h"
#include "harness/socket_link.h"

const bool has_mpi = false;

tess_context *__wrap_tess_init(int *argc, char ***argv, const tess_init_options *options);
tess_context *__wrap_tess_init(int *argc, char ***argv, const tess_init_options *options) {
  (void)argc;
  (void)argv;
  const tess_link link = socket_link(0);
  return tess_init_link(&link, options);
}

tess_context *open_first_ranks(int count) {
  const tess_link link = socket_link(count);
  return link.rank < count ? tess_init_link(&link, NULL) : NULL;
}

tess_context *open_alone(void) {
  return tess_init_link(TESS_OPTIONS(tess_link, .rank_count = 1), NULL);
}
