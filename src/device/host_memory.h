/* How much more memory this process can touch before the kernel kills something. The kernel's own
 * counts are read, so they include the node's other ranks and whatever else runs there. */
#ifndef TESS_DEVICE_HOST_MEMORY_H
#define TESS_DEVICE_HOST_MEMORY_H

#include <stdbool.h>
#include <stdint.h>

/* Finds the process's cgroups. `root` stands before /proc and /sys, and is "" but in tests.
 * `rank_count` ranks may be taking the node's memory at once. Until then only the node is asked. */
void tess_host_memory_watch(const char *root, int rank_count);

/* In bytes: the least that the node, the process's cgroup and each cgroup above it have left. Free
 * swap counts, and so do caches that the kernel would drop. */
int64_t tess_host_memory_room(void);

/* Whether a few more pages, which the caller touches at once, still fit. It reads the counts only
 * now and then, and more often as they run low. */
bool tess_host_memory_claim(int64_t bytes);

#endif
