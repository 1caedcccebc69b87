/* Faults as statuses, over a link. In the middle of a run of moves the last rank "dies", or its
 * callback "fails" in a move, or in the "background" thread of a save. Every rank that is left must
 * get an error, and finalise. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>
#include <unistd.h>

#include "harness/check.h"
#include "harness/socket_link.h"

static tess_link sockets;
static const void *_Atomic broken; /* the argument with which the callbacks fail */

static tess_status all_gather(const void *mine, void *all, int64_t bytes, void *argument) {
  if (argument == broken) return tess_fail(TESS_ERROR_IO, "the cable is cut");
  return sockets.all_gather(mine, all, bytes, argument);
}

static tess_status move_for_ever(tess_context *guest, tess_array *x, const char *how) {
  const bool is_last = sockets.rank == sockets.rank_count - 1;
  for (int step = 0; x; step++) {
    if (is_last && step == 3 && strcmp(how, "dies") == 0) _exit(0);
    if (is_last && step == 3) broken = sockets.argument;
    x = tess_reshard(x, tess_sharding_split(guest, step % 2));
  }
  return tess_last_status();
}

static void keep_status(tess_status status, const char *message, void *kept) {
  (void)message;
  *(_Atomic tess_status *)kept = status;
}

static _Atomic tess_status ended_with;

static tess_status save_in_background(tess_context *guest, tess_array *x, const char *path) {
  tess_state *state = tess_state_create(guest);
  assert_ok(tess_state_add(state, "x", x));
  if (sockets.rank == sockets.rank_count - 1) broken = sockets.background_argument;
  TESS_TRY(tess_save_begin(state, path,
                           TESS_OPTIONS(tess_save_options, .self_commit = 1, .on_end = keep_status,
                                        .end_argument = (void *)&ended_with)));
  return tess_save_wait(state);
}

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  setenv("CMOCKA_TEST_ABORT", "1", 1);
  tess_link link = sockets = socket_link(0);
  link.all_gather = all_gather;
  tess_context *guest = tess_init_link(&link, TESS_OPTIONS(tess_init_options, .return_faults = 1));
  assert_made(guest);
  tess_array *x = tess_iota(guest, TESS_F32, TESS_SHAPE(30, 30), tess_sharding_split(guest, 1));
  const tess_status status =
      argc > 2 ? save_in_background(guest, x, argv[2]) : move_for_ever(guest, x, argv[1]);
  const char *cause = broken ? "the cable is cut" : "";
  assert_refused(status == TESS_ERROR_COMMUNICATION, cause);
  assert_refused(tess_barrier(guest) == status, "can only be finalised");
  assert_refused(tess_context_status(guest) == status, cause);
  assert_ok(tess_finalize(guest));
  if (argc > 2 && broken) assert_int_equal(ended_with, status);
  if (argc > 2) assert_int_not_equal(access(argv[2], F_OK), 0);
  _exit(0); /* without a search for leaks, which a fault has by design */
}
