/* Segments of private memory, of the file that node peers map, and of a GPU back end. */
#include "device/segments.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

/* Pages are found as they are touched, so a hopeless request has to be caught here: otherwise the
 * kernel would kill the rank later, without a word. */
static bool could_fit(const tess_pool *pool, int64_t bytes) {
  struct sysinfo system;
  if (sysinfo(&system) != 0) return true;
  const uint64_t total = ((uint64_t)system.totalram + system.totalswap) * system.mem_unit;
  return (uint64_t)(pool->live_bytes + bytes) <= total;
}

static size_t to_next_huge_page(const char *address) {
  return -(uintptr_t)address % TESS_HUGE_PAGE;
}

bool tess_segment_map(tess_segment *segment, int file, bool writable) {
  const size_t bytes = (size_t)segment->bytes;
  const int private = MAP_PRIVATE | MAP_ANONYMOUS;
  char *room = mmap(NULL, bytes + TESS_HUGE_PAGE, PROT_NONE, private, -1, 0);
  if (room == MAP_FAILED) return false;
  const size_t lead = to_next_huge_page(room);
  if (mmap(room + lead, bytes, PROT_READ | (writable ? PROT_WRITE : 0),
           MAP_FIXED | (file < 0 ? private : MAP_SHARED), file,
           segment->file_offset) == MAP_FAILED) {
    munmap(room, bytes + TESS_HUGE_PAGE);
    return false;
  }
  segment->data = room + lead;
  if (lead > 0) munmap(room, lead);
  munmap(segment->data + bytes, TESS_HUGE_PAGE - lead);
  madvise(segment->data, bytes, MADV_HUGEPAGE); /* only advice */
  return true;
}

/* Most systems give shared memory huge pages only on this request, which Linux has had since 6.1,
 * and which needs a small page in each. If it fails, the pages are small. */
static void make_pages_huge(char *data, int64_t bytes) {
  enum { COLLAPSE = 25 }; /* MADV_COLLAPSE, which older headers lack */
  for (char *page = data + to_next_huge_page(data); page < data + bytes; page += TESS_HUGE_PAGE) {
    *(volatile char *)page = 0;
    if (madvise(page, TESS_HUGE_PAGE, COLLAPSE) != 0) return;
  }
}

static bool acquire_private(void *owner, tess_segment *segment) {
  const tess_device *device = owner;
  const tess_pool *pool = device->pools[device->backend ? TESS_SPACE_PAGEABLE : TESS_SPACE_DEVICE];
  return could_fit(pool, segment->bytes) && tess_segment_map(segment, -1, true);
}

static void release_private(void *owner, const tess_segment *segment) {
  (void)owner;
  munmap(segment->data, (size_t)segment->bytes);
}

/* The file only grows, so a peer's mapping of a released segment is never taken for a new one. */
static bool acquire_shared(void *owner, tess_segment *segment) {
  const tess_device *device = owner;
  const int file = device->settings.shared_file;
  struct stat state;
  if (!could_fit(device->pools[TESS_SPACE_DEVICE], segment->bytes)) return false;
  if (fstat(file, &state) != 0 || ftruncate(file, state.st_size + segment->bytes) != 0)
    return false;
  segment->file_offset = state.st_size;
  return tess_segment_map(segment, file, true);
}

static void release_shared(void *owner, const tess_segment *segment) {
  const tess_device *device = owner;
  release_private(owner, segment);
  fallocate(device->settings.shared_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            segment->file_offset, segment->bytes);
}

static bool acquire_on_backend(tess_device *device, bool pinned, tess_segment *segment) {
  segment->data = device->backend->allocate(device->backend, pinned, segment->bytes);
  return segment->data != NULL;
}

/* A free block may still be in use by work in the compute queue. */
static void release_on_backend(tess_device *device, bool pinned, const tess_segment *segment) {
  tess_device_finish(device);
  device->backend->deallocate(device->backend, pinned, segment->data);
}

static bool acquire_gpu(void *owner, tess_segment *segment) {
  return acquire_on_backend(owner, false, segment);
}

static void release_gpu(void *owner, const tess_segment *segment) {
  release_on_backend(owner, false, segment);
}

static bool acquire_pinned(void *owner, tess_segment *segment) {
  return acquire_on_backend(owner, true, segment);
}

static void release_pinned(void *owner, const tess_segment *segment) {
  release_on_backend(owner, true, segment);
}

tess_segment_source tess_segment_source_for(tess_device *device, tess_space space) {
  if (device->backend && space == TESS_SPACE_DEVICE) {
    return (tess_segment_source){acquire_gpu, release_gpu, device};
  }
  if (device->backend && space == TESS_SPACE_PINNED) {
    return (tess_segment_source){acquire_pinned, release_pinned, device};
  }
  if (!device->backend && device->settings.shared_file >= 0) {
    return (tess_segment_source){acquire_shared, release_shared, device, make_pages_huge};
  }
  return (tess_segment_source){acquire_private, release_private, device};
}
