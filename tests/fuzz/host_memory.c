/* Fuzzes the readers of the kernel's counts of memory. An input is the files below, in that order,
 * with a form feed after each. */
#include "device/host_memory.h"

#include <sys/stat.h>

#include "core/memory.h"
#include "fuzz/scratch.h"

static const char *const names[] = {"proc/self/mountinfo",
                                    "proc/self/cgroup",
                                    "proc/meminfo",
                                    "memory.stat",
                                    "memory.max",
                                    "memory.current",
                                    "memory.swap.max",
                                    "memory.limit_in_bytes",
                                    "memory.usage_in_bytes",
                                    "memory.memsw.limit_in_bytes"};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TESS_AUTO_FREE char *text = strndup((const char *)data, size);
  mkdir(path_of("proc").text, 0700);
  mkdir(path_of("proc/self").text, 0700);
  char *rest = text;
  for (int i = 0; i < TESS_COUNT(names); i++) {
    const char *contents = strsep(&rest, "\f") ?: "";
    write_scratch(names[i], contents, strlen(contents));
  }
  tess_host_memory_watch(scratch_folder(), 2);
  const int64_t room = tess_host_memory_room();
  FUZZ_REQUIRE(room >= 0 && !tess_host_memory_claim(room + 1));
  return 0;
}
