/* A part's data, then the list of its extents, and then a trailer. The list comes last because
 * chunks are written as they arrive. */
#include "io/local/part.h"

#include <linux/magic.h>
#include <string.h>
#include <sys/vfs.h>

#include "core/memory.h"
#include "core/status.h"
#include "device/segments.h"

#define MOST_HEAD_BYTES (INT64_C(1) << 32)

enum { SMALL_PART_BYTES = 8 << 20 }; /* of which a huge page would waste too much */

static const char magic[8] = {'\x89', 'T', 'E', 'S', 'S', 'P', 'T', '1'};

typedef struct trailer {
  char magic[8];
  tess_part_label label;
  int64_t count;
  uint64_t extents_checksum;
  uint64_t checksum; /* of the words above */
} trailer;
_Static_assert(sizeof(trailer) == 72 && sizeof(tess_extent) == 24, "a part has no padding");

static uint64_t checksum_of(const trailer *fields) {
  return tess_checksum(fields, offsetof(trailer, checksum));
}

static int64_t end_of_data(const tess_part *part) {
  if (part->count == 0) return 0;
  const tess_stored_extent *last = &part->extents[part->count - 1];
  return last->position + last->extent.bytes;
}

static void list_extent(tess_part *part, tess_extent extent) {
  const int64_t position = end_of_data(part);
  part->extents[part->count++] =
      (tess_stored_extent){extent, position, part->descriptor, part->label.is_copy != 0};
}

void tess_part_clear(tess_part *part) {
  if (part->descriptor >= 0) close(part->descriptor);
  free(part->extents);
  *part = (tess_part){.descriptor = -1};
}

void tess_part_begin(tess_part *part) {
  struct statfs system;
  struct stat about;
  if (fstatfs(part->descriptor, &system) != 0 || system.f_type != TMPFS_MAGIC ||
      fstat(part->descriptor, &about) != 0) {
    return;
  }
  part->next_huge_page = tess_round_up(tess_most(about.st_size, SMALL_PART_BYTES), TESS_HUGE_PAGE);
}

/* Huge pages halve the time to write a part in RAM again, and are freed at once. Small ones serve
 * if there are none. */
static void grow_to(tess_part *part, int64_t end) {
  if (part->next_huge_page == 0 || end <= part->next_huge_page) return;
  const int64_t after = part->next_huge_page + TESS_HUGE_PAGE;
  const bool has_grown = tess_check_size_limit(after) == TESS_OK &&
                         tess_file_add_huge_page(part->descriptor, part->next_huge_page);
  part->next_huge_page = has_grown ? after : 0;
}

tess_status tess_part_append(tess_part *part, tess_extent extent, const char *data) {
  const tess_access access = {part->descriptor, -1, extent.bytes, end_of_data(part)};
  TESS_TRY(tess_check_size_limit(access.offset + access.bytes));
  grow_to(part, access.offset + access.bytes);
  TESS_TRY(tess_disk_store(&access, NULL, data));
  list_extent(part, extent);
  return TESS_OK;
}

tess_status tess_part_seal(const tess_part *part) {
  TESS_AUTO_FREE tess_extent *extents = TESS_NEW(tess_extent, part->count);
  for (int64_t i = 0; i < part->count; i++) extents[i] = part->extents[i].extent;
  const int64_t start = end_of_data(part);
  const int64_t list_bytes = part->count * (int64_t)sizeof *extents;
  const int64_t end = start + list_bytes + (int64_t)sizeof(trailer);
  trailer fields = {.label = part->label,
                    .count = part->count,
                    .extents_checksum = tess_checksum(extents, list_bytes)};
  memcpy(fields.magic, magic, sizeof magic);
  fields.checksum = checksum_of(&fields);
  TESS_TRY(tess_check_size_limit(end));
  TESS_TRY(tess_disk_write(part->descriptor, extents, list_bytes, start));
  TESS_TRY(tess_disk_write(part->descriptor, &fields, sizeof fields, start + list_bytes));
  if (ftruncate(part->descriptor, end) != 0) return tess_fail_errno("cannot size it");
  return fsync(part->descriptor) == 0 ? TESS_OK : tess_fail_errno("fsync failed");
}

static tess_status damaged(void) {
  return tess_fail(TESS_ERROR_DAMAGED, "its records are damaged");
}

tess_status tess_part_read_label(tess_part *part, int64_t bytes) {
  trailer fields;
  const int64_t room = bytes - (int64_t)sizeof fields;
  if (room < 0) return damaged();
  TESS_TRY(tess_disk_read(part->descriptor, &fields, sizeof fields, room));
  if (memcmp(fields.magic, magic, sizeof magic) != 0 || fields.checksum != checksum_of(&fields) ||
      fields.count < 0 || fields.count > room / (int64_t)sizeof(tess_extent) ||
      fields.label.head_bytes <= 0 || fields.label.head_bytes > MOST_HEAD_BYTES ||
      fields.label.file_bytes < fields.label.head_bytes) {
    return damaged();
  }
  const int64_t list_bytes = fields.count * (int64_t)sizeof(tess_extent);
  TESS_AUTO_FREE tess_extent *extents = TESS_NEW(tess_extent, fields.count);
  TESS_TRY(tess_disk_read(part->descriptor, extents, list_bytes, room - list_bytes));
  if (tess_checksum(extents, list_bytes) != fields.extents_checksum) return damaged();
  part->label = fields.label;
  part->extents = TESS_NEW(tess_stored_extent, fields.count);
  for (int64_t i = 0; i < fields.count; i++) {
    if (extents[i].bytes <= 0 || extents[i].bytes > TESS_CHUNK_BYTES) return damaged();
    list_extent(part, extents[i]);
  }
  return TESS_OK;
}
