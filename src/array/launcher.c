/* What the launcher says of this process, before MPI has started. */
#include <stdlib.h>
#include <tessera/context.h>

#include "core/memory.h"

int tess_launcher_rank(void) {
  static const char *const variables[] = {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"};
  for (int i = 0; i < TESS_COUNT(variables); i++) {
    const char *text = getenv(variables[i]);
    if (text) return (int)strtol(text, NULL, 10);
  }
  return 0;
}
