/* The files in a folder of checkpoints. It needs no locks, which many file systems lack. */
#include "manager/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <tessera/checkpoint.h>
#include <time.h>
#include <unistd.h>

#include "core/memory.h"
#include "core/status.h"
#include "core/text.h"

#define STEP_NAME "step-%08" PRId64 ".h5"
#define OWNER_NAME ".owner"
#define TRIAL_NAME ".trial.h5"
#define DAMAGED_ENDING ".damaged"

TESS_DEFINE_AUTO(DIR, closedir)
TESS_DEFINE_AUTO(FILE, fclose)

char *tess_folder_step_path(const tess_folder *folder, int64_t step) {
  return tess_format("%s/" STEP_NAME, folder->path, step);
}

char *tess_folder_trial_path(const tess_folder *folder) {
  return tess_format("%s/" TRIAL_NAME, folder->path);
}

/* The length of the step's name that `name` begins with, exactly as one is written; or 0. */
static size_t read_step_name(const char *name, int64_t *step) {
  if (strncmp(name, "step-", strlen("step-")) != 0) return 0;
  *step = strtoll(name + strlen("step-"), NULL, 10);
  char written[40];
  const size_t length = (size_t)snprintf(written, sizeof written, STEP_NAME, *step);
  return *step >= 0 && strncmp(name, written, length) == 0 ? length : 0;
}

static tess_status cannot(const char *verb, const tess_folder *folder) {
  return tess_fail(TESS_ERROR_IO, "cannot %s the checkpoint folder \"%s\": %s", verb, folder->path,
                   strerror(errno));
}

/* A new folder's name is durable only once its parent is. A parent may be closed to readers. */
static bool make_durably(const char *path) {
  struct stat about;
  if (stat(path, &about) == 0) return true;
  if (mkdir(path, 0777) != 0) return errno == EEXIST;
  TESS_AUTO_FREE char *above = tess_format("%s/..", path);
  TESS_AUTO(DIR) parent = opendir(above);
  return !parent || fsync(dirfd(parent)) == 0 || errno == EINVAL;
}

tess_status tess_folder_find(const tess_folder *folder) {
  if (access(folder->path, F_OK) == 0 || errno != ENOENT) return TESS_OK;
  return tess_fail(TESS_ERROR_NOT_FOUND, "there is no checkpoint folder \"%s\"", folder->path);
}

tess_status tess_folder_create(const tess_folder *folder) {
  for (const char *end = folder->path; *end;) {
    end = strchrnul(end + 1, '/');
    TESS_AUTO_FREE char *part = tess_format("%.*s", (int)(end - folder->path), folder->path);
    if (!make_durably(part)) return cannot("create", folder);
  }
  return TESS_OK;
}

typedef tess_status (*name_visitor)(const tess_folder *folder, const char *name, void *argument);

/* A listing that ends early must not pass for a folder with fewer steps. */
static tess_status visit_names(const tess_folder *folder, name_visitor visit, void *argument) {
  TESS_AUTO(DIR) names = opendir(folder->path);
  if (!names) return cannot("read", folder);
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(names);
    if (!entry) return errno ? cannot("read", folder) : TESS_OK;
    TESS_TRY(visit(folder, entry->d_name, argument));
  }
}

static tess_status list_name(const tess_folder *folder, const char *name, void *argument) {
  (void)folder;
  tess_step_list *list = argument;
  int64_t step;
  const size_t length = read_step_name(name, &step);
  if (length == 0) return TESS_OK;
  if (name[length] == '\0') *TESS_PUSH(list->steps, list->count) = step;
  list->damaged_count += strcmp(strrchr(name, '.'), DAMAGED_ENDING) == 0;
  return TESS_OK;
}

static int newest_first(const void *a, const void *b) {
  const int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
  return (first < second) - (first > second);
}

tess_status tess_folder_list(const tess_folder *folder, tess_step_list *list) {
  tess_step_list_clear(list);
  const tess_status status = visit_names(folder, list_name, list);
  if (status != TESS_OK) tess_step_list_clear(list);
  if (list->count) qsort(list->steps, (size_t)list->count, sizeof *list->steps, newest_first);
  return status;
}

static tess_status refuse_misnamed(const tess_folder *folder, const char *name, void *argument) {
  (void)argument;
  int64_t step;
  if (read_step_name(name, &step) > 0 || fnmatch("step[-_]+([0-9]).h5", name, FNM_EXTMATCH) != 0) {
    return TESS_OK;
  }
  return tess_fail(TESS_ERROR_MISMATCH,
                   "\"%s\" has no step to resume from, but has %s: rename that " STEP_NAME
                   ", or move it away to start afresh",
                   folder->path, name, (int64_t)strtoll(name + strlen("step-"), NULL, 10));
}

tess_status tess_folder_check_unused(const tess_folder *folder) {
  return visit_names(folder, refuse_misnamed, NULL);
}

static bool is_regular(const char *path) {
  struct stat about;
  return lstat(path, &about) == 0 && S_ISREG(about.st_mode);
}

/* A file that will not go costs only room, which is no reason to stop a job. */
static void unlink_or_warn(const char *path) {
  if (unlink(path) != 0 && errno != ENOENT) {
    tess_warn("cannot remove \"%s\": %s", path, strerror(errno));
  }
}

static tess_status clear_unfinished(const tess_folder *folder, const char *name, void *argument) {
  (void)argument;
  int64_t step;
  const size_t stem = tess_partial_stem(name);
  const bool of_a_step = stem > 0 && read_step_name(name, &step) == stem;
  const size_t length = stem ? stem : strlen(name);
  const bool of_the_trial = length == strlen(TRIAL_NAME) && strncmp(name, TRIAL_NAME, length) == 0;
  if (!of_a_step && !of_the_trial) return TESS_OK;
  TESS_AUTO_FREE char *path = tess_format("%s/%s", folder->path, name);
  if (is_regular(path)) unlink_or_warn(path);
  return TESS_OK;
}

/* The old token is unlinked, not overwritten, since it may be another user's. A job that looks
 * meanwhile finds no token or half of one, and rightly stops. Unfinished files go before the new
 * token is written, since they may be what fills the disk. */
tess_status tess_folder_claim(tess_folder *folder) {
  char host[65] = "";
  struct timespec now;
  gethostname(host, sizeof host - 1);
  clock_gettime(CLOCK_REALTIME, &now);
  snprintf(folder->token, sizeof folder->token, "process %d on %s at %lld.%09ld", (int)getpid(),
           host, (long long)now.tv_sec, now.tv_nsec);

  TESS_AUTO_FREE char *path = tess_format("%s/" OWNER_NAME, folder->path);
  if (unlink(path) != 0 && errno != ENOENT) return cannot("write to", folder);
  TESS_TRY(visit_names(folder, clear_unfinished, NULL));
  FILE *file = fopen(path, "wxe");
  if (!file) return cannot("write to", folder);
  const bool written = fputs(folder->token, file) >= 0;
  return fclose(file) == 0 && written ? TESS_OK : cannot("write to", folder);
}

/* The file is opened afresh each time, which is when NFS looks for changes. */
tess_status tess_folder_check_owner(const tess_folder *folder) {
  TESS_AUTO_FREE char *path = tess_format("%s/" OWNER_NAME, folder->path);
  TESS_AUTO(FILE) file = fopen(path, "re");
  char found[sizeof folder->token] = "";
  if (!file || (!fgets(found, sizeof found, file) && ferror(file))) {
    return cannot("read this job's token in", folder);
  }
  if (strcmp(found, folder->token) == 0) return TESS_OK;
  return tess_fail(TESS_ERROR_IO, "a newer job (%s) has taken over the checkpoint folder \"%s\"",
                   found, folder->path);
}

tess_status tess_folder_set_aside(const tess_folder *folder, int64_t step, char **path) {
  TESS_AUTO_FREE char *from = tess_folder_step_path(folder, step);
  *path = tess_format("%s" DAMAGED_ENDING, from);
  struct stat about;
  for (int number = 2; lstat(*path, &about) == 0; number++) {
    free(*path);
    *path = tess_format("%s.%d" DAMAGED_ENDING, from, number);
  }
  TESS_TRY(tess_folder_check_owner(folder));
  return rename(from, *path) == 0 ? TESS_OK : cannot("rename a damaged step in", folder);
}

/* The token is checked after the look at the file, to leave another job the least time. */
static tess_status remove_file(const tess_folder *folder, const char *path) {
  if (!is_regular(path)) return TESS_OK;
  TESS_TRY(tess_folder_check_owner(folder));
  unlink_or_warn(path);
  return TESS_OK;
}

tess_status tess_folder_remove_trial(const tess_folder *folder) {
  TESS_AUTO_FREE char *path = tess_folder_trial_path(folder);
  return remove_file(folder, path);
}

tess_status tess_folder_remove(const tess_folder *folder, int64_t step) {
  TESS_AUTO_FREE char *path = tess_folder_step_path(folder, step);
  return remove_file(folder, path);
}
