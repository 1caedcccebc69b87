/* Messages between two ranks, as links and transports take them. */
#ifndef TESS_COMM_LINK_MESSAGE_H
#define TESS_COMM_LINK_MESSAGE_H

#include <stdint.h>

/* Contiguous, never empty, and never to the rank itself. Messages between two ranks match in order,
 * and have equal sizes. */
typedef struct tess_message {
  int peer;
  void *data;
  int64_t bytes;
} tess_message;

/* Messages that are all under way at once. */
typedef struct tess_exchange {
  const tess_message *sends, *receives;
  int64_t send_count, receive_count;
} tess_exchange;

#endif
