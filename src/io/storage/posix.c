/* Creating, committing and abandoning a file. No step needs a lock.
 *
 * It is never open for reading too. Linux's NFS client would then read a page that is written in
 * part, and send all of it back, over the bytes that another node has put there meanwhile. */
#include "io/storage/posix.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "core/status.h"

static const char ending[] = ".partial";
enum { TOKEN_DIGITS = 8 };

static char *partial_name(const char *path, uint32_t token) {
  return tess_format("%s.%0*" PRIx32 "%s", path, TOKEN_DIGITS, token, ending);
}

size_t tess_partial_stem(const char *name) {
  const size_t tail = 1 + TOKEN_DIGITS + strlen(ending);
  if (!name || strlen(name) <= tail) return 0;
  const char *dot = name + strlen(name) - tail;
  const bool matches = *dot == '.' && strspn(dot + 1, "0123456789abcdef") == TOKEN_DIGITS &&
                       strcmp(dot + 1 + TOKEN_DIGITS, ending) == 0;
  return matches ? (size_t)(dot - name) : 0;
}

static tess_status draw_token(uint32_t *token) {
  if (getrandom(token, sizeof *token, 0) == sizeof *token) return TESS_OK;
  return tess_fail_errno("cannot draw a name for the new file");
}

tess_status tess_posix_make(tess_temporary_file *temporary, const tess_save_options *options) {
  (void)options;
  temporary->descriptor = open(temporary->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  temporary->owned = temporary->descriptor >= 0;
  return temporary->owned ? TESS_OK : tess_fail_errno("cannot create a file in its folder");
}

static tess_status open_to_write(tess_temporary_file *temporary, tess_cache cache) {
  if (temporary->descriptor < 0) {
    temporary->descriptor = open(temporary->partial, O_WRONLY | O_CLOEXEC);
  }
  if (temporary->descriptor < 0) {
    return tess_fail_errno("cannot open the new file (do all ranks share its folder?)");
  }
  TESS_TRY(tess_disk_bypass(temporary->descriptor, cache, &temporary->uncached));
  /* Writes through the cache do not wait, and would only take turns at the file's lock. */
  temporary->storage.writes_wait = temporary->uncached >= 0;
  return TESS_OK;
}

static tess_status create_here(tess_temporary_file *temporary, const tess_new_file *file,
                               tess_file_maker *make, uint32_t *token) {
  const int64_t bytes = file->layout->file_bytes;
  struct stat old;
  const bool replaces = stat(temporary->path, &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    return tess_fail(TESS_ERROR_IO, "it is %s, not a file",
                     S_ISDIR(old.st_mode) ? "a folder" : "a device or a pipe");
  }
  TESS_TRY(tess_check_size_limit(bytes));
  TESS_TRY(draw_token(token));
  temporary->partial = partial_name(temporary->path, *token);
  TESS_TRY(make(temporary, file->options));
  TESS_TRY(open_to_write(temporary, file->cache));
  /* A private file stays so. Some file systems have no modes, and refuse. */
  if (replaces) fchmod(temporary->descriptor, (old.st_mode & 0777) | S_IRUSR | S_IWUSR);
  if (ftruncate(temporary->descriptor, bytes) != 0) return tess_fail_errno("cannot size it");
  /* Uncached writes that have to find blocks would take turns. */
  return temporary->uncached >= 0 ? tess_disk_reserve(temporary->descriptor, bytes) : TESS_OK;
}

static tess_status make_absolute(tess_temporary_file *temporary, const char *path) {
  TESS_AUTO_FREE char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
  if (path[0] != '/' && !folder) return tess_fail_errno("the current folder cannot be found");
  temporary->path = folder ? tess_format("%s/%s", folder, path) : tess_format("%s", path);
  return TESS_OK;
}

tess_status tess_posix_create(tess_temporary_file *temporary, const tess_new_file *file,
                              tess_file_maker *make) {
  tess_comm *comm = file->comm;
  uint32_t token = 0;
  temporary->descriptor = temporary->uncached = -1;
  tess_status mine = make_absolute(temporary, file->path);
  if (mine == TESS_OK && comm->rank == 0) mine = create_here(temporary, file, make, &token);
  TESS_TRY(tess_comm_agree(comm, mine));
  tess_comm_broadcast(comm, &token, sizeof token, 0);
  if (comm->rank == 0) return TESS_OK;
  temporary->partial = partial_name(temporary->path, token);
  return file->writes ? open_to_write(temporary, file->cache) : TESS_OK;
}

static tess_status create(const tess_new_file *file, tess_storage **storage) {
  tess_temporary_file *temporary = TESS_NEW(tess_temporary_file, 1);
  *storage = &temporary->storage;
  return tess_posix_create(temporary, file, tess_posix_make);
}

tess_status tess_posix_write(tess_storage *storage, const void *data, tess_flat_range bytes,
                             char *bounce) {
  const tess_temporary_file *temporary = (tess_temporary_file *)storage;
  if (!bounce) return tess_disk_write(temporary->descriptor, data, bytes.count, bytes.start);
  const tess_access access = {temporary->descriptor, temporary->uncached, bytes.count, bytes.start};
  return tess_disk_store(&access, bounce, data);
}

tess_status tess_posix_flush(tess_storage *storage) {
  tess_temporary_file *temporary = (tess_temporary_file *)storage;
  if (temporary->descriptor < 0) return TESS_OK;
  if (fsync(temporary->descriptor) != 0) return tess_fail_errno("fsync failed");
  const int descriptor = temporary->descriptor;
  TESS_AUTO_CLOSE const int uncached = temporary->uncached;
  temporary->descriptor = temporary->uncached = -1;
  return close(descriptor) == 0 ? TESS_OK : tess_fail_errno("closing it failed");
}

/* EINVAL says that the file system has no such thing as a folder to sync. */
static tess_status sync_folder(const char *path) {
  TESS_AUTO_FREE char *folder = tess_format("%.*s", (int)(strrchr(path, '/') - path + 1), path);
  TESS_AUTO_CLOSE const int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL)) return TESS_OK;
  return tess_fail_errno("fsync of its folder failed");
}

/* A second link to the old file lets the rename be undone. Where there are no links, the path keeps
 * the new file, which is whole, rather than none. */
tess_status tess_posix_commit(tess_storage *storage) {
  tess_temporary_file *temporary = (tess_temporary_file *)storage;
  if (!temporary->owned) return TESS_OK;
  uint32_t token;
  TESS_TRY(draw_token(&token));
  TESS_AUTO_FREE char *spare = partial_name(temporary->path, token);
  const bool kept = link(temporary->path, spare) == 0;
  const bool was_absent = !kept && errno == ENOENT;
  tess_status status = TESS_OK;
  if (rename(temporary->partial, temporary->path) == 0) {
    temporary->owned = false;
    status = sync_folder(temporary->path);
    if (status != TESS_OK && kept) rename(spare, temporary->path);
    if (status != TESS_OK && was_absent) unlink(temporary->path);
  } else {
    status = tess_fail_errno("the rename failed");
  }
  if (kept) unlink(spare);
  return status;
}

void tess_posix_destroy(tess_storage *storage) {
  tess_temporary_file *temporary = (tess_temporary_file *)storage;
  if (temporary->descriptor >= 0) close(temporary->descriptor);
  if (temporary->uncached >= 0) close(temporary->uncached);
  if (temporary->owned) unlink(temporary->partial);
  free(temporary->path);
  free(temporary->partial);
  free(temporary);
}

const tess_storage_methods tess_posix_storage = {create, tess_posix_write, tess_posix_flush,
                                                 tess_posix_commit, tess_posix_destroy};
