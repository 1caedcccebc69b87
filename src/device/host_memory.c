/* Reading the node's and the cgroups' memory counts. What cannot be read sets no limit. */
#include "device/host_memory.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "core/clock.h"
#include "core/integer.h"
#include "core/memory.h"
#include "core/thread.h"
#include "device/pool.h"

/* Large enough for any machine, and small enough to add to. cgroup v1 writes no limit as 2^63. */
static const int64_t NO_LIMIT = INT64_C(1) << 60;

/* What is kept back lets the rank report the fault, and covers a huge page for each rank. */
enum { KEPT_BYTES = 8 << 20, MOST_ALLOWANCE = 64 << 20 };
static const double ALLOWANCE_SECONDS = 0.1;

typedef struct cgroup {
  char *folder;
  bool unified; /* v2 */
} cgroup;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of all below */
static char *proc;
static TESS_VECTOR(cgroup) cgroups;
static int ranks = 1;
static int64_t allowance; /* bytes that may be claimed without reading the counts again */
static double allowance_end;

TESS_DEFINE_AUTO(FILE, fclose)

static FILE *open_in(const char *folder, const char *name) {
  TESS_AUTO_FREE char *path = tess_format("%s/%s", folder, name);
  return fopen(path, "re");
}

/* The last number on the line that begins with `key`; else `absent`, as for "max". */
static int64_t number_at(const char *folder, const char *name, const char *key, int64_t absent) {
  TESS_AUTO(FILE) file = open_in(folder, name);
  char line[256];
  while (file && fgets(line, sizeof line, file)) {
    if (strncmp(line, key, strlen(key)) != 0) continue;
    int64_t number = absent;
    for (char *at = line + strlen(key); (at = strpbrk(at, "0123456789"));) {
      number = tess_least(strtoll(at, &at, 10), NO_LIMIT);
    }
    return number;
  }
  return absent;
}

/* In bytes, from a line that gives KiB. */
static int64_t meminfo_at(const char *folder, const char *key, int64_t absent) {
  return 1024 * tess_least(number_at(folder, "meminfo", key, absent), NO_LIMIT / 1024);
}

/* What lies between a limit and the use of it. */
static int64_t left_in(const cgroup *group, const char *limit_file, const char *use_file) {
  const int64_t limit = number_at(group->folder, limit_file, "", NO_LIMIT);
  return limit == NO_LIMIT ? NO_LIMIT : limit - number_at(group->folder, use_file, "", 0);
}

static int64_t cache_of(const cgroup *group) {
  static const char *const keys[][3] = {{"total_inactive_file ", "total_active_file "},
                                        {"inactive_file ", "active_file ", "slab_reclaimable "}};
  int64_t bytes = 0;
  for (int i = 0; i < TESS_COUNT(*keys) && keys[group->unified][i]; i++) {
    bytes += number_at(group->folder, "memory.stat", keys[group->unified][i], 0);
  }
  /* v1 does not say how much of the kernel's memory is cache, and most of it usually is. */
  if (!group->unified) bytes += number_at(group->folder, "memory.kmem.usage_in_bytes", "", 0);
  return bytes;
}

/* v2 limits memory and swap apart. v1 limits memory, and the two together. */
static int64_t read_room(void) {
  const char *folder = proc ? proc : "/proc";
  /* MemAvailable leaves out the cache of ZFS, which shrinks on demand as the others do. */
  int64_t memory = meminfo_at(folder, "MemAvailable:", NO_LIMIT) +
                   number_at(folder, "spl/kstat/zfs/arcstats", "size ", 0);
  int64_t swap = meminfo_at(folder, "SwapFree:", 0);
  int64_t both = NO_LIMIT;
  for (int64_t i = 0; i < cgroups.count; i++) {
    const cgroup *group = &cgroups.items[i];
    if (group->unified && swap > 0) {
      swap = tess_clamp(left_in(group, "memory.swap.max", "memory.swap.current"), 0, swap);
    }
    const int64_t left = group->unified
                             ? left_in(group, "memory.max", "memory.current")
                             : left_in(group, "memory.limit_in_bytes", "memory.usage_in_bytes");
    if (left == NO_LIMIT) continue;
    const int64_t cache = cache_of(group);
    memory = tess_least(memory, left + cache);
    if (group->unified) continue;
    both = tess_least(
        both, left_in(group, "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes") + cache);
  }
  const int64_t kept = KEPT_BYTES + ranks * (int64_t)TESS_HUGE_PAGE;
  return tess_most(tess_least(memory + swap, both) - kept, 0);
}

static bool lists_memory(const char *controllers) {
  TESS_AUTO_FREE char *enclosed = tess_format(",%s,", controllers);
  return strstr(enclosed, ",memory,") != NULL;
}

/* From lines such as "4:memory:/job/step" (v1) and "0::/job/step" (v2). NULL if there is none. */
static char *own_cgroup(bool unified) {
  TESS_AUTO(FILE) file = open_in(proc, "self/cgroup");
  TESS_AUTO_FREE char *line = NULL;
  for (size_t capacity = 0; file && getline(&line, &capacity, file) > 0;) {
    char *rest = line;
    strsep(&rest, ":");
    const char *controllers = strsep(&rest, ":");
    if (!rest || !(unified ? *controllers == '\0' : lists_memory(controllers))) continue;
    return tess_format("%s", strsep(&rest, "\n"));
  }
  return NULL;
}

/* A mount shows the cgroups from `top` down, which in a container is not the whole hierarchy. */
static void add_cgroups(const char *mount, const char *top, bool unified) {
  TESS_AUTO_FREE char *own = own_cgroup(unified);
  const size_t hidden = strcmp(top, "/") == 0 ? 0 : strlen(top);
  if (!own || strncmp(own, top, hidden) != 0) return;
  char *path = own + hidden;
  if (*path != '\0' && *path != '/') return;
  for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
    *end = '\0';
    const cgroup found = {tess_format("%s%s", mount, path), unified};
    *TESS_APPEND(cgroups) = found;
  }
}

/* mountinfo writes a space or a backslash in a path as three octal digits, such as \040. */
static char *unescaped(char *path) {
  char *to = path;
  for (const char *from = path; *from; to++) {
    const bool escaped = *from == '\\' && strspn(from + 1, "01234567") >= 3;
    *to = escaped ? (char)((from[1] - '0') * 64 + (from[2] - '0') * 8 + from[3] - '0') : *from;
    from += escaped ? 4 : 1;
  }
  *to = '\0';
  return path;
}

/* From lines such as "40 36 0:36 TOP MOUNT rw - cgroup cgroup rw,memory". */
static void find_cgroups(const char *root) {
  TESS_AUTO(FILE) file = open_in(proc, "self/mountinfo");
  TESS_AUTO_FREE char *line = NULL;
  for (size_t capacity = 0; file && getline(&line, &capacity, file) > 0;) {
    char *head = line, *tail = strstr(line, " - ");
    if (!tail) continue;
    tail += strlen(" - ");
    const char *type = strsep(&tail, " ");
    strsep(&tail, " ");
    const bool unified = strcmp(type, "cgroup2") == 0;
    if (!unified && (strcmp(type, "cgroup") != 0 || !tail || !lists_memory(strsep(&tail, "\n")))) {
      continue;
    }
    for (int field = 0; field < 3; field++) strsep(&head, " ");
    char *top = strsep(&head, " "), *point = strsep(&head, " ");
    if (!point) continue;
    TESS_AUTO_FREE char *mount = tess_format("%s%s", root, unescaped(point));
    add_cgroups(mount, unescaped(top), unified);
  }
}

void tess_host_memory_watch(const char *root, int rank_count) {
  TESS_LOCK(&lock);
  while (cgroups.count > 0) free(cgroups.items[--cgroups.count].folder);
  char *path = tess_format("%s/proc", root);
  free(proc);
  proc = path;
  ranks = rank_count;
  allowance = 0;
  find_cgroups(root);
}

int64_t tess_host_memory_room(void) {
  TESS_LOCK(&lock);
  return read_room();
}

/* A rank allows itself half of its share of the room, so all together cannot overdraw it. */
bool tess_host_memory_claim(int64_t bytes) {
  TESS_LOCK(&lock);
  const double now = tess_seconds();
  if (bytes > allowance || now > allowance_end) {
    const int64_t room = read_room();
    allowance = bytes > room ? 0 : tess_most(bytes, tess_least(room / 2 / ranks, MOST_ALLOWANCE));
    allowance_end = now + ALLOWANCE_SECONDS;
  }
  const bool fits = bytes <= allowance;
  if (fits) allowance -= bytes;
  return fits;
}
