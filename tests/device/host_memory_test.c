/* The room that the node and the cgroups leave, read from imitations of /proc and /sys. */
#include "device/host_memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/device.h"
#include "harness/test_folder.h"

static const int64_t MIB = 1 << 20;
enum { KEPT_MIB = 10 /* for one rank */ };

static void put(const char *name, const char *text) {
  for (const char *slash = name; (slash = strchr(slash + 1, '/'));) {
    TESS_AUTO_FREE char *folder = tess_format("%.*s", (int)(slash - name), name);
    mkdir(in_folder(folder), 0700);
  }
  put_file(name, text, strlen(text));
}

static void put_mib(const char *name, int64_t mib) {
  TESS_AUTO_FREE char *text = tess_format("%" PRId64 "\n", mib * MIB);
  put(name, text);
}

static void put_node(int64_t available_mib, int64_t swap_mib) {
  TESS_AUTO_FREE char *text = tess_format(
      "MemTotal:       99999999 kB\nMemFree:  1 kB\n"
      "MemAvailable:   %" PRId64
      " kB\nSwapTotal: 9999999 kB\n"
      "SwapFree:       %" PRId64 " kB\n",
      1024 * available_mib, 1024 * swap_mib);
  put("proc/meminfo", text);
}

static void imitate(const char *cgroups, const char *mounts) {
  const char *root = new_folder();
  put_node(5000, 0);
  put("proc/self/cgroup", cgroups);
  put("proc/self/mountinfo", mounts);
  tess_host_memory_watch(root, 1);
}

static void assert_room(int64_t mib) {
  assert_int_equal(tess_host_memory_room(), (mib - KEPT_MIB) * MIB);
}

static const char UNIFIED[] =
    "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 25 0:26 / /sys rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

TEST(the_node_leaves_what_is_available_and_its_swap) {
  imitate("0::/\n", UNIFIED);
  assert_room(5000);
  put_node(300, 200);
  assert_room(500);
  put("proc/spl/kstat/zfs/arcstats", "c_max  4  999999999\nsize   4    104857600\n");
  assert_room(600);
}

TEST(the_tightest_of_nested_v2_cgroups_counts) {
  imitate("0::/job/step/task\n", UNIFIED);
  put("sys/job/step/task/memory.max", "max\n");
  put_mib("sys/job/step/memory.max", 900);
  put_mib("sys/job/step/memory.current", 100);
  assert_room(800);
  put_mib("sys/job/memory.max", 1000);
  put_mib("sys/job/memory.current", 700); /* with the other ranks' */
  assert_room(300);
  put("sys/job/memory.stat",
      "anon 1\nfile 419430400\nshmem 314572800\n"
      "inactive_file 62914560\nactive_file 41943040\n");
  assert_room(400); /* shared memory is no cache */
  put_node(5000, 1000);
  assert_room(1400);
  put_mib("sys/job/step/memory.swap.max", 0);
  assert_room(400);
}

TEST(v1_limits_memory_and_then_memory_with_swap) {
  imitate("5:cpu,cpuacct:/other\n4:hugetlb,memory:/job/step\n0::/\n",
          "37 36 0:33 / /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
          "40 36 0:36 / /my\\040sys rw - cgroup cgroup rw,hugetlb,memory\n");
  put("my sys/job/step/memory.limit_in_bytes", "9223372036854771712\n");
  assert_room(5000);
  put_mib("my sys/job/memory.limit_in_bytes", 1000);
  put_mib("my sys/job/memory.usage_in_bytes", 800);
  put("my sys/job/memory.stat", "inactive_file 0\ntotal_inactive_file 104857600\n");
  assert_room(300);
  put_node(5000, 1000);
  assert_room(1300);
  put_mib("my sys/job/memory.memsw.limit_in_bytes", 1200);
  put_mib("my sys/job/memory.memsw.usage_in_bytes", 850);
  assert_room(450);
}

TEST(a_container_sees_its_own_cgroup_at_the_mount) {
  imitate("4:memory:/docker/abc\n", "40 36 0:36 /docker/abc /sys ro - cgroup cgroup rw,memory\n");
  put_mib("sys/memory.limit_in_bytes", 256);
  assert_room(256);
  imitate("0::/\n", UNIFIED);
  put_mib("sys/memory.max", 128);
  assert_room(128);
}

TEST(a_system_that_says_nothing_sets_no_limit) {
  tess_host_memory_watch(new_folder(), 1);
  assert_true(tess_host_memory_room() > MIB * MIB * 1024);
}

/* Pages that are not touched would be missing from the counts that the other ranks read. */
static void assert_resident(const tess_pool_block *block) {
  const int64_t pages = block->bytes / sysconf(_SC_PAGESIZE);
  TESS_AUTO_FREE unsigned char *resident = TESS_NEW(unsigned char, pages);
  assert_int_equal(mincore(block->data, (size_t)block->bytes, resident), 0);
  for (int64_t page = 0; page < pages; page++) assert_true(resident[page] & 1);
}

TEST(a_pool_stops_where_other_ranks_have_taken_the_rest) {
  for (int shares = 0; shares < 2; shares++) {
    imitate("0::/job\n", UNIFIED);
    put_mib("sys/job/memory.max", 100);
    const int file = shares ? memfd_create("pool", 0) : -1;
    tess_device *device = tess_device_open(&(tess_device_settings){.shared_file = file});
    tess_pool *pool = device->pools[TESS_SPACE_DEVICE];
    assert_null(tess_pool_take(pool, 200 * MIB, true));
    put_mib("sys/job/memory.current", 100 - KEPT_MIB - 8);
    tess_pool_block *first = tess_pool_take(pool, 4 * MIB, true);
    assert_resident(first);

    /* The rest of its segment is mapped already, but has no pages yet. */
    put_mib("sys/job/memory.current", 100);
    assert_null(tess_pool_take(pool, 4 * MIB, true));
    tess_pool_give(pool, first);
    tess_pool_block *again = tess_pool_take(pool, 4 * MIB, true);
    assert_non_null(again);
    tess_pool_give(pool, again);
    tess_device_close(device);
    if (shares) close(file);
  }
}

SUITE_MAIN
