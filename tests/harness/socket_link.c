/* It is as strict as a link may be: no call ends before its peers have made theirs, so an order of
 * calls that depends on buffering hangs here. It also checks what link.h promises. */
#include "harness/socket_link.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

/* Bytes that are to cross one socket in one direction. */
typedef struct segment {
  char *data;
  int64_t left;
} segment;

typedef struct stream {
  segment *segments;
  int64_t count, done;
} stream;

typedef struct peer_traffic {
  stream out, in;
} peer_traffic;

static void append(stream *to, void *data, int64_t bytes) {
  to->segments = realloc(to->segments, (size_t)(to->count + 1) * sizeof *to->segments);
  if (!to->segments) abort();
  to->segments[to->count++] = (segment){data, bytes};
}

static bool is_open(const stream *of) { return of->done < of->count; }

static tess_status advance(stream *along, bool sends, int socket, int peer) {
  if (!is_open(along)) return TESS_OK;
  segment *next = &along->segments[along->done];
  const ssize_t moved =
      sends ? send(socket, next->data, (size_t)next->left, MSG_DONTWAIT | MSG_NOSIGNAL)
            : recv(socket, next->data, (size_t)next->left, MSG_DONTWAIT);
  if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return TESS_OK;
  if (moved <= 0) return tess_fail(TESS_ERROR_IO, "the socket to rank %d is closed", peer);
  next->data += moved;
  next->left -= moved;
  along->done += next->left == 0;
  return TESS_OK;
}

static tess_status run_streams(const socket_mesh *mesh, peer_traffic *peers) {
  for (;;) {
    struct pollfd polled[MOST_SOCKET_RANKS];
    bool any = false;
    for (int peer = 0; peer < mesh->rank_count; peer++) {
      TESS_TRY(advance(&peers[peer].out, true, mesh->sockets[peer], peer));
      TESS_TRY(advance(&peers[peer].in, false, mesh->sockets[peer], peer));
      const int events =
          (is_open(&peers[peer].out) ? POLLOUT : 0) | (is_open(&peers[peer].in) ? POLLIN : 0);
      polled[peer] = (struct pollfd){events ? mesh->sockets[peer] : -1, (short)events};
      any = any || events;
    }
    if (!any) return TESS_OK;
    poll(polled, (nfds_t)mesh->rank_count, -1);
  }
}

static tess_status transfer(const socket_mesh *mesh, const tess_link_message *sends,
                            int64_t send_count, const tess_link_message *receives,
                            int64_t receive_count) {
  peer_traffic peers[MOST_SOCKET_RANKS] = {0};
  for (const tess_link_message *each = sends; each < sends + send_count; each++) {
    append(&peers[each->peer].out, each->data, each->bytes);
  }
  for (const tess_link_message *each = receives; each < receives + receive_count; each++) {
    append(&peers[each->peer].in, each->data, each->bytes);
  }
  const tess_status status = run_streams(mesh, peers);
  for (int peer = 0; peer < mesh->rank_count; peer++) {
    free(peers[peer].out.segments);
    free(peers[peer].in.segments);
  }
  return status;
}

/* What a rank means to trade with one peer in one call. */
typedef struct summary {
  uint64_t sends, receives; /* hashes of the messages' sizes, in order */
} summary;

static tess_status summarise(const socket_mesh *mesh, const tess_link_message *message,
                             summary *by_peer, bool sends) {
  const int64_t peer = message->peer;
  if (peer < 0 || peer >= mesh->rank_count || peer == mesh->rank || message->bytes <= 0) {
    return tess_fail(TESS_ERROR_ARGUMENT, "a message is empty, or has no other rank as its peer");
  }
  uint64_t *hash = sends ? &by_peer[peer].sends : &by_peer[peer].receives;
  *hash = *hash * 1000003 + (uint64_t)message->bytes;
  return TESS_OK;
}

/* The two ends of each socket first meet, and see that they expect the same messages. */
static tess_status meet(const socket_mesh *mesh, summary *mine) {
  summary theirs[MOST_SOCKET_RANKS] = {0};
  tess_link_message out[MOST_SOCKET_RANKS], in[MOST_SOCKET_RANKS];
  int count = 0;
  for (int peer = 0; peer < mesh->rank_count; peer++) {
    if (!mine[peer].sends && !mine[peer].receives) continue;
    out[count] = (tess_link_message){peer, &mine[peer], sizeof *mine};
    in[count++] = (tess_link_message){peer, &theirs[peer], sizeof *mine};
  }
  TESS_TRY(transfer(mesh, out, count, in, count));
  for (int peer = 0; peer < mesh->rank_count; peer++) {
    if (mine[peer].sends != theirs[peer].receives || mine[peer].receives != theirs[peer].sends) {
      return tess_fail(TESS_ERROR_ARGUMENT, "rank %d expects other messages", peer);
    }
  }
  return TESS_OK;
}

static tess_status exchange(const tess_link_message *sends, int64_t send_count,
                            const tess_link_message *receives, int64_t receive_count,
                            void *argument) {
  socket_mesh *mesh = argument;
  summary by_peer[MOST_SOCKET_RANKS] = {0};
  for (int64_t i = 0; i < send_count; i++) {
    TESS_TRY(summarise(mesh, &sends[i], by_peer, true));
    mesh->sent_bytes += sends[i].bytes;
  }
  for (int64_t i = 0; i < receive_count; i++) {
    TESS_TRY(summarise(mesh, &receives[i], by_peer, false));
    mesh->received_bytes += receives[i].bytes;
  }
  TESS_TRY(meet(mesh, by_peer));
  return transfer(mesh, sends, send_count, receives, receive_count);
}

static tess_status all_gather(const void *mine, void *all, int64_t bytes, void *argument) {
  const socket_mesh *mesh = argument;
  tess_link_message sends[MOST_SOCKET_RANKS] = {0}, receives[MOST_SOCKET_RANKS] = {0};
  int count = 0;
  for (int peer = 0; peer < mesh->rank_count; peer++) {
    if (peer == mesh->rank) continue;
    sends[count] = (tess_link_message){peer, (void *)mine, bytes};
    receives[count++] = (tess_link_message){peer, (char *)all + peer * bytes, bytes};
  }
  memcpy((char *)all + mesh->rank * bytes, mine, (size_t)bytes);
  return exchange(sends, count, receives, count, argument);
}

/* The variable lists a descriptor for each peer, with -1 in the rank's own place: "7 -1 9". */
static socket_mesh read_mesh(const char *variable, int count) {
  socket_mesh mesh = {0};
  char *text = getenv(variable);
  for (text = text ? text : "-1"; *text; mesh.rank_count++) {
    mesh.sockets[mesh.rank_count] = (int)strtol(text, &text, 10);
    if (mesh.sockets[mesh.rank_count] < 0) mesh.rank = mesh.rank_count;
  }
  if (count > 0) mesh.rank_count = count;
  return mesh;
}

tess_link socket_link(int count) {
  static socket_mesh by_count[MOST_SOCKET_RANKS + 1][2];
  socket_mesh *meshes = by_count[count];
  if (meshes[0].rank_count == 0) {
    meshes[0] = read_mesh("TESSERA_TEST_SOCKETS", count);
    meshes[1] = read_mesh("TESSERA_TEST_BACKGROUND_SOCKETS", count);
  }
  return (tess_link){sizeof(tess_link), meshes[0].rank, meshes[0].rank_count, all_gather, exchange,
                     &meshes[0],        &meshes[1]};
}
