/* In a build without MPI, every context that the command opens has one rank. */
#include "command.h"

tess_context *cli_open_alone(const tess_init_options *options) {
  return tess_init(NULL, NULL, options);
}
