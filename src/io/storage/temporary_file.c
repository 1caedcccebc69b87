/* Creating, committing and abandoning a file. No step needs a lock.
 *
 * It is never open for reading too. Linux's NFS client would then read a page that is written in
 * part, and send all of it back, over the bytes that another node has put there meanwhile. */
#include "io/storage/temporary_file.h"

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

static void set_number(MPI_Info hints, const char *key, int64_t value) {
  TESS_AUTO_FREE char *text = tess_format("%" PRId64, value);
  if (value > 0) TESS_MPI(MPI_Info_set(hints, key, text));
}

/* Open MPI 4 knows striping by names of its own, and others by the standard's. */
MPI_Info tess_temporary_file_hints(const tess_save_options *options) {
  MPI_Info hints;
  TESS_MPI(MPI_Info_create(&hints));
  set_number(hints, "striping_factor", options->stripe_count);
  set_number(hints, "stripe_width", options->stripe_count);
  set_number(hints, "striping_unit", options->stripe_bytes);
  set_number(hints, "stripe_size", options->stripe_bytes);
  for (const char *const *pair = options->hints; pair && pair[0]; pair += 2) {
    TESS_MPI(MPI_Info_set(hints, pair[0], pair[1]));
  }
  return hints;
}

tess_status tess_temporary_file_blame_colon(const tess_temporary_file *temporary) {
  if (!strchr(temporary->path, ':')) return tess_last_status();
  return tess_fail(
      tess_last_status(),
      "%s; the path %s has a colon, and ROMIO takes all before a colon for the name of "
      "a file system: rename it, or use the direct engine without striping or hints",
      tess_last_error(), temporary->path);
}

/* Striping is fixed when a file is made, and MPI-IO is the portable way to ask for it. Open MPI's
 * Lustre driver creates the file and then opens it with the caller's mode, so MPI_MODE_EXCL would
 * always fail there. The name is random, and is looked for first instead. */
static tess_status create_striped(tess_temporary_file *temporary,
                                  const tess_save_options *options) {
  struct stat other;
  if (lstat(temporary->partial, &other) == 0) errno = EEXIST;
  if (errno != ENOENT) return tess_fail_errno("cannot create a file in its folder");
  temporary->owned = true; /* an open that fails may have created it */
  MPI_Info hints = tess_temporary_file_hints(options);
  MPI_File file;
  const int mode = MPI_MODE_CREATE | MPI_MODE_WRONLY;
  int code = MPI_File_open(MPI_COMM_SELF, temporary->partial, mode, hints, &file);
  MPI_Info_free(&hints);
  if (code == MPI_SUCCESS) code = MPI_File_close(&file);
  if (code == MPI_SUCCESS) return TESS_OK;
  char message[MPI_MAX_ERROR_STRING];
  int length;
  MPI_Error_string(code, message, &length);
  tess_fail(TESS_ERROR_IO, "cannot create a striped file in its folder: %s", message);
  return tess_temporary_file_blame_colon(temporary);
}

static tess_status create_plain(tess_temporary_file *temporary) {
  temporary->descriptor = open(temporary->partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  temporary->owned = temporary->descriptor >= 0;
  return temporary->owned ? TESS_OK : tess_fail_errno("cannot create a file in its folder");
}

static tess_status create_here(tess_temporary_file *temporary, const tess_save_options *options,
                               int64_t bytes, uint32_t *token) {
  struct stat old;
  const bool replaces = stat(temporary->path, &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    return tess_fail(TESS_ERROR_IO, "it is %s, not a file",
                     S_ISDIR(old.st_mode) ? "a folder" : "a device or a pipe");
  }
  TESS_TRY(tess_check_size_limit(bytes));
  TESS_TRY(draw_token(token));
  temporary->partial = partial_name(temporary->path, *token);
  const bool striped = options->stripe_count > 0 || options->stripe_bytes > 0 || options->hints;
  TESS_TRY(striped ? create_striped(temporary, options) : create_plain(temporary));
  TESS_TRY(tess_temporary_file_open(temporary));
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

tess_status tess_temporary_file_create(tess_temporary_file *temporary, tess_comm *comm,
                                       const char *path, const tess_save_options *options,
                                       int64_t bytes) {
  uint32_t token = 0;
  tess_status mine = make_absolute(temporary, path);
  if (mine == TESS_OK && comm->rank == 0) mine = create_here(temporary, options, bytes, &token);
  TESS_TRY(tess_comm_agree(comm, mine));
  tess_comm_broadcast(comm, &token, sizeof token, 0);
  if (comm->rank != 0) temporary->partial = partial_name(temporary->path, token);
  return TESS_OK;
}

tess_status tess_temporary_file_open(tess_temporary_file *temporary) {
  if (temporary->descriptor < 0)
    temporary->descriptor = open(temporary->partial, O_WRONLY | O_CLOEXEC);
  if (temporary->descriptor < 0) {
    return tess_fail_errno("cannot open the new file (do all ranks share its folder?)");
  }
  if (temporary->uncached >= 0) return TESS_OK;
  return tess_disk_bypass(temporary->descriptor, temporary->cache, &temporary->uncached);
}

tess_status tess_temporary_file_flush(tess_temporary_file *temporary) {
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
tess_status tess_temporary_file_commit(tess_temporary_file *temporary) {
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

void tess_temporary_file_clear(tess_temporary_file *temporary) {
  if (temporary->descriptor >= 0) close(temporary->descriptor);
  if (temporary->uncached >= 0) close(temporary->uncached);
  if (temporary->owned) unlink(temporary->partial);
  free(temporary->path);
  free(temporary->partial);
  *temporary = TESS_NO_TEMPORARY_FILE;
}
