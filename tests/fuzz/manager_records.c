/* Fuzzes the readers of what a manager keeps. An input is tried as a checkpoint's note, as the
 * record of local steps, and as the name of a file in either of its folders. */
#include <fcntl.h>
#include <math.h>
#include <tessera/checkpoint.h>

#include "fuzz/scratch.h"
#include "io/local/part_names.h"
#include "manager/history.h"
#include "manager/retention.h"

/* The steps that the note marks are still marked in the next one. */
static void try_note(const char *note) {
  tess_retention retention = {0}, again = {0};
  if (tess_retention_decode(&retention, note)) {
    int64_t steps[] = {30, 20, 10};
    tess_retention_follow(&retention, &(tess_step_list){steps, TESS_COUNT(steps)}, 30);
    const tess_manager_options options = {.keep_last = 1, .keep_best = 1};
    tess_retention after = tess_retention_after(&retention, 40, 0.5, &options);
    TESS_AUTO_FREE char *next = tess_retention_encode(&after);
    FUZZ_REQUIRE(tess_retention_decode(&again, next));
    tess_retention_follow(&again, &(tess_step_list){steps, TESS_COUNT(steps)}, 30);
    for (int i = 0; i < TESS_COUNT(steps); i++) {
      const tess_manager_step *first = &retention.steps[i], *second = &again.steps[i];
      FUZZ_REQUIRE(first->step == steps[i] && first->for_good == second->for_good);
      FUZZ_REQUIRE(isnan(first->metric) ? isnan(second->metric) : first->metric == second->metric);
    }
    tess_retention_clear(&after);
  }
  tess_retention_clear(&retention);
  tess_retention_clear(&again);
}

static void try_history(tess_folder *folder, const uint8_t *data, size_t size) {
  write_scratch("local-steps.json", data, size);
  tess_history history, again;
  const tess_status status = tess_history_read(folder, &history);
  if (status != TESS_OK) {
    FUZZ_REQUIRE(status == TESS_ERROR_DAMAGED && tess_history_is_empty(&history));
    require_plain_refusal("local-steps.json");
  }
  if (tess_history_is_empty(&history)) return;
  FUZZ_REQUIRE(tess_folder_claim(folder) == TESS_OK);
  FUZZ_REQUIRE(tess_history_write(folder, &history) == TESS_OK);
  FUZZ_REQUIRE(tess_history_read(folder, &again) == TESS_OK);
  FUZZ_REQUIRE(memcmp(&history, &again, sizeof history) == 0);
}

/* A name counts only if a manager would write it just so, and none but a save's is removed. */
static void try_name(tess_folder *folder, const char *name) {
  TESS_AUTO_CLOSE const int descriptor = open(folder->path, O_RDONLY | O_DIRECTORY);
  if (strchr(name, '/') || mknodat(descriptor, name, S_IFREG | 0600, 0) != 0) return;
  TESS_AUTO_STEPS list = {0};
  FUZZ_REQUIRE(tess_folder_list(folder, &list) == TESS_OK);
  if (list.count > 0) {
    TESS_AUTO_FREE char *path = tess_folder_step_path(folder, list.steps[0]);
    FUZZ_REQUIRE(list.steps[0] >= 0 && strcmp(path, path_of(name).text) == 0);
  }
  if (tess_folder_check_unused(folder) != TESS_OK) require_plain_refusal(name);
  const tess_part_names parts = tess_part_names_list(descriptor);
  FUZZ_REQUIRE(parts.count == 0 || strcmp(tess_part_name_text(parts.items).text, name) == 0);
  free(parts.items);
  FUZZ_REQUIRE(tess_folder_claim(folder) == TESS_OK);
  FUZZ_REQUIRE(unlinkat(descriptor, name, 0) == 0 || tess_partial_stem(name) > 0 ||
               strcmp(name, ".trial.h5") == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  TESS_AUTO_FREE char *text = strndup((const char *)data, size);
  tess_folder folder = {scratch_folder()};
  try_note(text);
  try_history(&folder, data, size);
  try_name(&folder, text);
  return 0;
}
