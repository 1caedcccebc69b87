/* The ranks of a link may be threads of one process. */
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <tessera/tessera.h>
#include <unistd.h>

#include "harness/check.h"

typedef struct thread_rank {
  int rank, socket;
  double sum;
} thread_rank;

/* Every message here fits the socket's buffer, so sending never waits. */
static tess_status exchange(const tess_link_message *sends, int64_t send_count,
                            const tess_link_message *receives, int64_t receive_count,
                            void *argument) {
  const int socket = ((thread_rank *)argument)->socket;
  bool whole = true;
  for (int64_t i = 0; i < send_count; i++) {
    whole &= send(socket, sends[i].data, sends[i].bytes, 0) == sends[i].bytes;
  }
  for (int64_t i = 0; i < receive_count; i++) {
    whole &= recv(socket, receives[i].data, receives[i].bytes, MSG_WAITALL) == receives[i].bytes;
  }
  return whole ? TESS_OK : TESS_ERROR_COMMUNICATION;
}

static tess_status all_gather(const void *mine, void *all, int64_t bytes, void *argument) {
  const int64_t rank = ((thread_rank *)argument)->rank, peer = 1 - rank;
  char *own = memcpy((char *)all + rank * bytes, mine, bytes);
  return exchange(&(tess_link_message){peer, own, bytes}, 1,
                  &(tess_link_message){peer, (char *)all + peer * bytes, bytes}, 1, argument);
}

static void *sum_late(void *argument) {
  thread_rank *self = argument;
  const tess_link link = {sizeof link, self->rank, 2, all_gather, exchange, self};
  tess_context *ctx = tess_init_link(&link, NULL);
  tess_array *values = tess_iota(ctx, TESS_F64, TESS_SHAPE(10), tess_sharding_split(ctx, 0));
  if (self->rank == 1) usleep(200000); /* so that its neighbour goes to sleep */
  if (tess_item(tess_sum(values, TESS_ALL_AXES), &self->sum) != TESS_OK) self->sum = -1;
  if (tess_finalize(ctx) != TESS_OK) self->sum = -1;
  return NULL;
}

TEST(a_late_thread_is_not_taken_for_dead) {
  int sockets[2];
  assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
  thread_rank first = {0, sockets[0]}, second = {1, sockets[1]};
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, sum_late, &second), 0);
  sum_late(&first);
  assert_int_equal(pthread_join(thread, NULL), 0);
  assert_true(first.sum == 45 && second.sum == 45);
  close(sockets[0]);
  close(sockets[1]);
}

UNIT_MAIN
