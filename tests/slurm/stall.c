/* The last rank stops answering, so that the others meet the timeout. */
#include <tessera/tessera.h>
#include <unistd.h>

int main(int argc, char **argv) {
  tess_context *ctx = tess_init(&argc, &argv, NULL);
  if (!ctx) return 1;
  if (tess_rank(ctx) == tess_rank_count(ctx) - 1) pause();
  tess_barrier(ctx);
  return tess_finalize(ctx) != TESS_OK;
}
