/* The files in a folder of checkpoints, and the token that says which job may change them. Every
 * call is local. Nothing here touches a name that a manager would not have made. */
#ifndef TESS_MANAGER_FOLDER_H
#define TESS_MANAGER_FOLDER_H

#include <stdlib.h>
#include <tessera/core.h>

typedef struct tess_folder {
  char *path;
  char token[128]; /* this job's, once it has claimed the folder */
} tess_folder;

typedef struct tess_step_list {
  int64_t *steps; /* the newest first */
  int64_t count;
  int64_t damaged_count; /* of files that have been set aside */
} tess_step_list;

static inline void tess_step_list_clear(tess_step_list *list) {
  free(list->steps);
  *list = (tess_step_list){0};
}
#define TESS_AUTO_STEPS __attribute__((cleanup(tess_step_list_clear))) tess_step_list

/* Where a step's file is, and where a trial save goes. The caller frees them. */
char *tess_folder_step_path(const tess_folder *folder, int64_t step);
char *tess_folder_trial_path(const tess_folder *folder);

/* TESS_ERROR_NOT_FOUND if there is nothing of that name. */
tess_status tess_folder_find(const tess_folder *folder);

/* Durably, with any missing parents. */
tess_status tess_folder_create(const tess_folder *folder);

/* A failure leaves the list empty, as it is on the ranks that have not looked. */
tess_status tess_folder_list(const tess_folder *folder, tess_step_list *list);

/* Before starting afresh: refuses a name such as step-100.h5, which was surely meant as a step. */
tess_status tess_folder_check_unused(const tess_folder *folder);

/* Removes unfinished saves, and writes a new token. The job that had the folder fails its next
 * check. */
tess_status tess_folder_claim(tess_folder *folder);
tess_status tess_folder_check_owner(const tess_folder *folder);

/* Each of these checks the token before each change that it makes. */

/* Renames a step *.damaged, never over an earlier one. The caller frees the new path. */
tess_status tess_folder_set_aside(const tess_folder *folder, int64_t step, char **path);

tess_status tess_folder_remove_trial(const tess_folder *folder);

/* Removes a step, unless it is a link that someone put there. */
tess_status tess_folder_remove(const tess_folder *folder, int64_t step);

#endif
