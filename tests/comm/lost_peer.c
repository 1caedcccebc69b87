/* lost_peer HOW CALL [PATH]: the last rank is lost while the others make a call.
 *   HOW   "dies" before it; "hangs" until the others have gone; or a number of callbacks, after
 *         which it dies in the next
 *   CALL  "agree", "move" or "save", which replaces step 1 at PATH with step 2 */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <tessera/tessera.h>

#include "harness/socket_link.h"
#include "runtime/context.h"

static tess_link sockets;
static long callbacks_left = -1;

static void count_callback(void) {
  if (callbacks_left-- == 0) raise(SIGKILL);
}

static tess_status all_gather(const void *mine, void *all, int64_t bytes, void *argument) {
  count_callback();
  return sockets.all_gather(mine, all, bytes, argument);
}

static tess_status exchange(const tess_link_message *sends, int64_t send_count,
                            const tess_link_message *receives, int64_t receive_count,
                            void *argument) {
  count_callback();
  return sockets.exchange(sends, send_count, receives, receive_count, argument);
}

static bool is(const char *word, const char *name) { return strcmp(word, name) == 0; }

static void be_lost(const char *how) {
  const socket_mesh *mesh = sockets.argument;
  for (int peer = 0; is(how, "hangs") && peer < mesh->rank; peer++) {
    poll(&(struct pollfd){mesh->sockets[peer], POLLRDHUP}, 1, -1);
  }
  if (is(how, "hangs") || is(how, "dies")) raise(SIGKILL);
  callbacks_left = strtol(how, NULL, 10);
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  const char *how = argv[1], *call = argv[2], *path = argv[3];
  tess_link link = sockets = socket_link(0);
  link.all_gather = all_gather;
  link.exchange = exchange;
  tess_context *ctx = tess_init_link(&link, NULL);
  tess_array *rows = tess_iota(ctx, TESS_F32, TESS_SHAPE(900, 900), tess_sharding_split(ctx, 0));
  tess_state *state = tess_state_create(ctx);
  int64_t step = 1;
  if (tess_state_add(state, "rows", rows) != TESS_OK) return 2;
  if (tess_state_add_integer(state, "step", &step) != TESS_OK) return 2;
  if (path && tess_save(state, path, NULL) != TESS_OK) return 2;
  step = 2;
  if (tess_barrier(ctx) != TESS_OK) return 2;

  /* Set only now, since a busy machine may take longer than this to start the ranks. */
  ctx->comm->timeout = is(how, "hangs") ? 0.5 : 0;
  if (link.rank == link.rank_count - 1) be_lost(how);
  if (is(call, "agree")) tess_agree(ctx, TESS_OK);
  if (is(call, "move")) tess_reshard(rows, tess_sharding_split(ctx, 1));
  if (is(call, "save")) tess_save(state, path, NULL);
  return tess_finalize(ctx) != TESS_OK;
}
