/* The link over a caller's two callbacks. Broadcasts and reductions are built from them. */
#include "comm/link/callback_link.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "comm/link/deadline.h"
#include "comm/link/tree.h"
#include "core/options.h"
#include "core/status.h"

/* Up to this many bytes from all ranks together, one all-gather beats the steps of a tree. */
enum { MOST_GATHERED_BYTES = 16 << 10 };

typedef struct callback_link {
  tess_comm_link table;
  tess_link callbacks;
  tess_deadline *deadline; /* NULL until a call has a timeout */
  TESS_VECTOR(tess_link_message) messages;
  char *machine;
} callback_link;

static callback_link *link_of(const tess_comm *comm) { return (callback_link *)comm->link; }

/* Returns what end_call needs to tell whether the callback gave a message. */
static uint64_t begin_call(const tess_comm *comm, const char *what) {
  callback_link *link = link_of(comm);
  if (comm->timeout > 0 && !comm->fault) {
    if (!link->deadline) link->deadline = tess_deadline_create();
    tess_deadline_set(link->deadline, comm->timeout, what);
  }
  return tess_failure_count();
}

static void end_call(const tess_comm *comm, const char *callback, uint64_t failures,
                     tess_status status) {
  if (link_of(comm)->deadline) tess_deadline_clear(link_of(comm)->deadline);
  if (status == TESS_OK) return;
  if (tess_failure_count() == failures) tess_fail(status, "it returned status %d", (int)status);
  tess_fatal(status == TESS_ERROR_TIMEOUT ? status : TESS_ERROR_COMMUNICATION,
             "the link's %s failed: %s", callback, tess_failure_message());
}

static void list_messages(callback_link *link, const tess_message *messages, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    *TESS_APPEND(link->messages) =
        (tess_link_message){messages[i].peer, messages[i].data, messages[i].bytes};
  }
}

static void exchange(tess_comm *comm, const tess_exchange *messages, const char *what) {
  callback_link *link = link_of(comm);
  link->messages.count = 0;
  list_messages(link, messages->sends, messages->send_count);
  list_messages(link, messages->receives, messages->receive_count);
  const tess_link_message *sends = link->messages.items, *receives = sends + messages->send_count;
  const uint64_t failures = begin_call(comm, what);
  end_call(comm, "exchange", failures,
           link->callbacks.exchange(sends, messages->send_count, receives, messages->receive_count,
                                    link->callbacks.argument));
}

static void all_gather(tess_comm *comm, const void *mine, void *all, int bytes) {
  if (bytes == 0) return;
  if (comm->rank_count == 1) {
    memcpy(all, mine, (size_t)bytes);
    return;
  }
  const tess_link *callbacks = &link_of(comm)->callbacks;
  const uint64_t failures = begin_call(comm, "the other ranks");
  end_call(comm, "all_gather", failures,
           callbacks->all_gather(mine, all, bytes, callbacks->argument));
}

static void barrier(tess_comm *comm) {
  TESS_AUTO_FREE char *all = TESS_NEW(char, comm->rank_count);
  all_gather(comm, "", all, 1);
}

static tess_tree all_ranks(tess_comm *comm) {
  return (tess_tree){comm, NULL, comm->rank_count, comm->rank};
}

static void broadcast(tess_comm *comm, void *data, int64_t bytes, int root) {
  const tess_tree tree = all_ranks(comm);
  tess_tree_broadcast(&tree, data, bytes, root);
}

static void all_reduce(tess_comm *comm, int64_t *values, int64_t count, tess_reduction reduction) {
  const int64_t bytes = count * (int64_t)sizeof *values;
  if (bytes > MOST_GATHERED_BYTES / comm->rank_count) {
    const tess_tree tree = all_ranks(comm);
    tess_tree_all_reduce(&tree, values, count, reduction);
    return;
  }
  int64_t all[MOST_GATHERED_BYTES / sizeof *values];
  all_gather(comm, values, all, (int)bytes);
  for (int rank = 0; rank < comm->rank_count; rank++) {
    if (rank != comm->rank) tess_reduce_integers(values, all + rank * count, count, reduction);
  }
}

static tess_status check_duplicate(const tess_comm_link *self) {
  const tess_link *callbacks = &((const callback_link *)self)->callbacks;
  if (callbacks->background_argument || callbacks->rank_count == 1) return TESS_OK;
  return tess_fail(TESS_ERROR_UNSUPPORTED,
                   "a background thread cannot reach the other ranks: give the tess_link a "
                   "`background_argument`, for a second connection between them");
}

static tess_comm_link *duplicate(const tess_comm_link *self) {
  tess_link callbacks = ((const callback_link *)self)->callbacks;
  callbacks.argument = TESS_TAKE(callbacks.background_argument);
  return tess_callback_link_open(&callbacks);
}

static void close_link(tess_comm_link *self) {
  callback_link *link = (callback_link *)self;
  tess_deadline_free(link->deadline);
  free(link->messages.items);
  free(link->machine);
  free(link);
}

/* Cloned machines may have one host name, but each kernel draws its own id as it boots. */
static char *name_machine(void) {
  struct utsname system = {0};
  char boot[64] = "";
  uname(&system);
  FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
  if (file && !fgets(boot, sizeof boot, file)) boot[0] = '\0';
  if (file) fclose(file);
  return tess_format("%s %s", system.nodename, boot);
}

tess_status tess_callbacks_read(tess_link *callbacks, const tess_link *given) {
  if (!given) return tess_fail(TESS_ERROR_ARGUMENT, "the link is NULL");
  TESS_TRY(TESS_READ_OPTIONS(tess_link, callbacks, given));
  const int64_t rank = callbacks->rank, count = callbacks->rank_count;
  if (rank < 0 || rank >= count || count > INT_MAX) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "the link says rank %" PRId64 " of %" PRId64
                     ": it needs 0 <= rank < rank_count <= %d",
                     rank, count, INT_MAX);
  }
  if (count > 1 && (!callbacks->all_gather || !callbacks->exchange)) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a link of several ranks needs `%s`",
                     callbacks->exchange ? "all_gather" : "exchange");
  }
  if (callbacks->gpu && *callbacks->gpu < 0) {
    return tess_fail(TESS_ERROR_ARGUMENT, "the link names GPU %d", *callbacks->gpu);
  }
  if (callbacks->background_argument && callbacks->background_argument == callbacks->argument) {
    return tess_fail(TESS_ERROR_ARGUMENT,
                     "the link's `background_argument` must differ from its `argument`");
  }
  return TESS_OK;
}

tess_comm_link *tess_callback_link_open(const tess_link *callbacks) {
  callback_link *link = TESS_NEW(callback_link, 1);
  link->callbacks = *callbacks;
  link->machine = name_machine();
  link->table = (tess_comm_link){.rank = (int)callbacks->rank,
                                 .rank_count = (int)callbacks->rank_count,
                                 .machine = link->machine,
                                 .place_in_job = -1,
                                 .blocks = true,
                                 .exchange = exchange,
                                 .barrier = barrier,
                                 .all_gather = all_gather,
                                 .broadcast = broadcast,
                                 .all_reduce = all_reduce,
                                 .check_duplicate = check_duplicate,
                                 .duplicate = duplicate,
                                 .close = close_link};
  return &link->table;
}
