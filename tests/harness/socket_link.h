/* A link over the loopback sockets that socket_launch.py has connected. */
#ifndef TESS_TESTS_SOCKET_LINK_H
#define TESS_TESTS_SOCKET_LINK_H

#include <tessera/link.h>

enum { MOST_SOCKET_RANKS = 16 };

/* The callbacks' argument. */
typedef struct socket_mesh {
  int rank, rank_count;
  int sockets[MOST_SOCKET_RANKS]; /* by peer */
  int64_t sent_bytes, received_bytes;
} socket_mesh;

/* Of ranks 0 to count - 1, or of all for 0. Links of one count share their arguments, and all links
 * share their sockets. Without the launcher, the process is the only rank. */
tess_link socket_link(int count);

#endif
