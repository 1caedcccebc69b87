/* The node-local tier: what a job resumes from after losses, damage and takeovers. */
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "manager/local_fixture.h"

TEST(a_step_survives_any_one_node_and_resumes_on_any_ranks_and_sharding) {
  static const struct {
    const char *saved_on, *resumed_on;
    int saved_axis, resumed_axis;
  } cases[] = {{"abc", "abc", 0, 0},  {"abc", "cb", 0, 1}, {"abc", "caa", 1, -1},
               {"abc", "bza", -1, 0}, {"aab", "b", 1, 0},  {"abb", "aza", 0, 0}};
  for (int i = 0; i < COUNT(cases); i++) {
    begin_test();
    resume_with(cases[i].saved_on, cases[i].saved_axis, 0, 0, OPTIONS());
    for (int step = 1; step <= 3; step++) save_local(step);
    assert_silent();
    resume_with(cases[i].resumed_on, cases[i].resumed_axis, 3, 3, OPTIONS());
    if (i == 0) assert_silent();
    assert_int_equal(each_file("run/*.h5", NULL), 0);
  }
}

TEST(the_newest_step_of_either_tier_is_resumed) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  save_shared(2);
  resume("abc", 2);
  save_local(3);
  resume("abc", 3);
  assert_int_equal(tess_manager_durable_step(j.manager), 2);
  assert_int_equal(tess_manager_local_step(j.manager), 3);
  assert_refused(tess_manager_save(j.manager, 2) != TESS_OK, "after step 3");
  save_shared(3); /* as at a preemption just after the resume */
  assert_int_equal(each_file("run/step-00000003.h5", NULL), 1);
  flipped_byte = -1;
  each_file("run/step-00000003.h5", flip);
  resume("abc", 3);
  assert_warned("renamed it step-00000003.h5.damaged");
  resume("abc", 3);
  assert_int_equal(tess_manager_durable_step(j.manager), 2);
}

TEST(a_resume_makes_a_local_step_due_which_has_all_its_copies_again) {
  for (int next = 1; next <= 2; next++) { /* the resumed step itself may be saved again */
    begin_test();
    resume("abc", 0);
    assert_false(tess_manager_local_is_due(j.manager, 1));
    save_local(1);
    lose('a');
    assert_steps("abc", "1 x1 ");
    resume_with("abc", 0, 1, 1, OPTIONS(.local_every = 100));
    assert_warned("has lost copies of some chunks, so a local step is due at once");
    assert_true(tess_manager_local_is_due(j.manager, next));
    save_local(next);
    assert_false(tess_manager_local_is_due(j.manager, next + 1));
    lose('b');
    resume("ca", next);
    save_local(next);
    resume("a", next);
    assert_false(j.ctx && tess_manager_local_is_due(j.manager, next + 1)); /* it has no partner */
  }
}

TEST(damaged_chunks_and_records_come_from_their_copies) {
  /* Data, the trailer and the list of extents. With a shared step, the copies are not verified
   * beforehand, so the restore meets the damage to data, and the opening that to the head. */
  static const off_t bytes[] = {5, -1, -30, -80, 5, -1000};
  enum { FIRST_WITH_SHARED = 4 };
  for (int i = 0; i < COUNT(bytes); i++) {
    begin_test();
    resume("ab", 0);
    if (i >= FIRST_WITH_SHARED) save_shared(1);
    save_local(2);
    flipped_byte = bytes[i];
    assert_int_equal(each_file("a/*/*", flip), 2);
    assert_steps("ab", "2 x1 ");
    resume("ba", 2);
    save_local(2);
    resume("a", 2);
  }
}

static tess_status salvage(tess_file *file, tess_state *state, void *calls) {
  ++*(int *)calls;
  return tess_file_restore(file, state, TESS_OPTIONS(tess_restore_options, .salvage = 1));
}

TEST(a_restore_is_tried_again_only_after_damage_and_salvages_nothing_that_has_a_copy) {
  for (int damaged = 0; damaged < 2; damaged++) {
    begin_test();
    resume("abc", 0);
    save_shared(1);
    save_local(2);
    flipped_byte = 1000;
    if (damaged) each_file("b/*/*", flip);
    int calls = 0;
    resume_with("abc", 1, 2, 2, OPTIONS(.restore = salvage, .restore_argument = &calls));
    assert_int_equal(calls, 1 + damaged);
  }
}

TEST(a_run_that_has_only_a_damaged_local_step_starts_afresh_with_its_state_untouched) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  flipped_byte = 1000;
  each_file("[abc]/*/*", flip);
  resume("abc", 0);
  assert_warned("starts afresh");
}

TEST(a_step_whose_copies_are_each_damaged_elsewhere_is_whole) {
  begin_test();
  resume("ab", 0);
  save_local(1);
  flipped_byte = 5;
  each_file("a/*/*", flip);
  flipped_byte = (1 << 20) + 100;
  each_file("b/*/*", flip);
  resume("ab", 1);
}

TEST(a_step_that_is_not_whole_gives_way_to_the_one_before_and_then_to_the_shared_folder) {
  begin_test();
  resume("abc", 0);
  save_shared(1);
  save_local(2);
  save_local(3);
  flipped_byte = 5;
  each_file("[abc]/*/step-00000003*", flip);
  assert_steps("abc", "3 x0 2 x2 ");
  resume("abc", 2);
  assert_warned("SKIPPED local step 3 (no node has a sound copy");
  resume("c", 1);
  assert_warned("resumed from step 1 in the shared folder: SKIPPED local step 2");
  save_local(2);
  resume("xy", 1);
  assert_warned("none of these nodes has a part");
}

TEST(two_copies_survive_two_nodes_and_none_survives_none) {
  begin_test();
  resume_with("abc", 0, 0, 0, OPTIONS(.local_copies = 2));
  save_local(1);
  assert_steps("abc", "1 x3 ");
  resume_with("b", 0, 1, 1, OPTIONS(.read_only = 1));
  resume_with("abc", 0, 1, 1, OPTIONS(.local_copies = -1));
  save_local(2);
  assert_steps("abc", "2 x1 1 x3 ");
  resume("ab", 1);
  assert_warned("SKIPPED local step 2");
}

TEST(steps_of_an_abandoned_history_are_never_resumed) {
  begin_test();
  resume("ab", 0);
  save_shared(1);
  save_local(5);
  save_local(9);
  resume("xy", 1);
  save_local_as(5, 105);
  assert_steps("ab", "9 abandoned x0 5 abandoned x0 ");
  resume_with("abx", 0, 5, 105, OPTIONS());
  assert_int_equal(each_file("[ab]/*/step-00000009*", NULL), 0);

  begin_test(); /* the same job's, past the step that was resumed */
  resume("abc", 0);
  save_local(1);
  save_local(2);
  each_file("[bc]/*/step-00000002*", remove_file);
  move("a", "stale");
  resume("bc", 1);
  resume("bc", 1);
  move("stale", "a");
  assert_steps("abc", "2 abandoned x0 1 x2 ");
}

TEST(a_run_that_is_rolled_back_or_begun_again_leaves_its_local_steps) {
  begin_test();
  resume("ab", 0);
  save_shared(1);
  save_local(2);
  save_shared(2);
  each_file("run/step-00000002.h5", remove_file);
  resume("ab", 1);
  assert_warned("step 2 has been removed from the shared folder");
  save_local(3);
  resume_with("ab", 0, 1, 1, OPTIONS(.local_folder = ""));
  assert_warned("this job has no local folder");
  resume("ab", 1);
  save_local(4);
  flipped_byte = 0;
  each_file("run/local-steps.json", flip);
  resume("ab", 1);
  assert_warned("local-steps.json: it is damaged");
  save_local(5);
  each_file("run/*", remove_file);
  resume("ab", 0);
  assert_int_equal(each_file("[ab]/*/*", NULL), 0);
}

TEST(runs_that_share_a_node_keep_apart) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  int64_t step = -1;
  tess_manager *other =
      tess_manager_open(j.state, in_folder("other"), &step, &OPTIONS(.local_folder = j.folder));
  assert_int_equal(step, 0);
  go_to(7, 7);
  assert_ok(tess_manager_save_local(other, j.state, 7));
  resume("abc", 1);
}

static tess_status refuse(tess_file *file, void *argument) {
  (void)file, (void)argument;
  return tess_fail(TESS_ERROR_MISMATCH, "another model");
}

TEST(a_job_that_cannot_resume_or_only_reads_changes_nothing) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  save_local(2);
  open_manager("abc", 0, OPTIONS(.accept = refuse));
  assert_refused(!j.manager, "cannot resume from local step 2: another model");
  resume_with("c", 0, 0, 0, OPTIONS(.read_only = 1));
  assert_steps("abc", "2 x2 1 x2 ");
}

TEST(an_older_job_saves_no_local_step_once_a_newer_has_the_folder) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  int64_t step;
  assert_made(
      tess_manager_open(j.state, in_folder("run"), &step, &OPTIONS(.local_folder = j.folder)));
  assert_refused(tess_manager_save_local(j.manager, j.state, 2) != TESS_OK, "a newer job");
  assert_steps("abc", "1 x2 ");
}

/* Between NAME.part and NAME.partial. */
static void toggle_name(const char *path) {
  char other[PATH_BYTES];
  const char *ending = strrchr(path, '.');
  snprintf(other, sizeof other, "%.*s%s", (int)(ending - path), path,
           strcmp(ending, ".part") == 0 ? ".partial" : ".part");
  assert_int_equal(rename(path, other), 0);
}

/* The running job saves the next local step while a newer one is reading. */
static tess_status save_meanwhile(tess_file *file, void *step) {
  (void)file;
  if (*(int64_t *)step > 0) save_local(*(int64_t *)step);
  *(int64_t *)step = 0;
  return TESS_OK;
}

static int64_t take_over_during(int64_t local_step, const char *local_folder) {
  int64_t step = -1;
  assert_made(tess_manager_open(j.state, in_folder("run"), &step,
                                &OPTIONS(.local_folder = local_folder, .accept = save_meanwhile,
                                         .accept_argument = &local_step)));
  return step;
}

TEST(a_local_step_saved_just_before_a_takeover_is_resumed_or_else_abandoned) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  assert_int_equal(take_over_during(2, j.folder), 2);
  assert_holds(j.array, 2);
  assert_steps("abc", "2 x2 1 x2 ");

  begin_test(); /* the folder has no record yet when the newer job first looks */
  resume("abc", 0);
  save_shared(1);
  assert_int_equal(take_over_during(2, ""), 1);
  assert_steps("abc", "2 abandoned x0 ");
}

static tess_status name_meanwhile(tess_file *file, void *is_hidden) {
  (void)file;
  if (*(bool *)is_hidden) each_file("[bc]/*/*.partial", toggle_name);
  *(bool *)is_hidden = false;
  return TESS_OK;
}

TEST(a_local_step_that_is_half_named_when_a_takeover_begins_is_resumed) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  save_local(2);
  bool is_hidden = each_file("[bc]/*/step-00000002*", toggle_name) > 0;
  resume_with("abc", 0, 2, 2, OPTIONS(.accept = name_meanwhile, .accept_argument = &is_hidden));
}

static ino_t inode_sum;

static void check_private(const char *path) {
  struct stat about;
  assert_int_equal(stat(path, &about), 0);
  assert_int_equal(about.st_mode & 077, 0);
  inode_sum += about.st_ino;
}

TEST(folders_are_private_keep_two_steps_in_the_same_files_and_are_emptied_at_the_end) {
  begin_test();
  resume_with("abc", 0, 0, 0, OPTIONS(.local_every = 2, .background = 1));
  assert_true(tess_manager_local_is_due(j.manager, 4));
  assert_false(tess_manager_local_is_due(j.manager, 5));
  save_local(1);
  save_local(2);
  assert_int_equal(each_file("[abc]/*", check_private), 3);
  glob_t held; /* while a file is open, no new one can have its number */
  assert_int_equal(glob(in_folder("[abc]/*/*"), 0, NULL, &held), 0);
  int descriptors[12];
  assert_int_equal(held.gl_pathc, COUNT(descriptors));
  for (int i = 0; i < COUNT(descriptors); i++) descriptors[i] = open(held.gl_pathv[i], O_RDONLY);
  globfree(&held);
  inode_sum = 0;
  each_file("[abc]/*/*", check_private);
  const ino_t first_sum = inode_sum;
  resume_with("cab", 0, 2, 2, OPTIONS(.background = 1));
  save_shared(2); /* in the background, beside the local steps */
  for (int step = 3; step <= 5; step++) save_local(step);
  inode_sum = 0;
  assert_int_equal(each_file("[abc]/*/*", check_private), 12);
  assert_int_equal(inode_sum, first_sum);
  for (int i = 0; i < COUNT(descriptors); i++) close(descriptors[i]);
  assert_int_equal(tess_manager_durable_step(j.manager), 0);

  assert_refused(tess_manager_finish(j.manager) != TESS_OK, "step 5 is only in the local folders");
  assert_holds(
      tess_load(j.ctx, in_folder("run/step-00000002.h5"), "array", tess_sharding_split(j.ctx, 0)),
      2);
  save_shared(5);
  assert_ok(tess_manager_finish(j.manager));
  assert_int_equal(each_file("[abc]/*", NULL) + each_file("run/*.json", NULL), 0);
  resume("abc", 5);
  assert_silent();
}

TEST(a_full_or_missing_folder_costs_the_step_and_not_the_job) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  struct rlimit before;
  getrlimit(RLIMIT_FSIZE, &before);
  if (rank == 1) setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 19, before.rlim_max});
  save_local(2);
  assert_warned("cannot save local step 2, and the job carries on without it: rank 1: File too");
  save_local(3);
  assert_silent();
  setrlimit(RLIMIT_FSIZE, &before);
  assert_int_equal(tess_manager_local_step(j.manager), 1);
  assert_int_equal(each_file("[abc]/*/*", NULL), 6);
  lose('b');
  save_local(4);
  assert_warned("are being saved again");
  assert_steps("abc", "4 x2 1 x1 ");

  put_file("z", "not a folder", 12);
  resume("abz", 4);
  save_local(5);
  assert_warned("Not a directory");
  save_shared(6);
  resume("abz", 6);
}

static void replace_by_link(const char *path) {
  assert_int_equal(rename(path, in_folder("elsewhere")), 0);
  assert_int_equal(symlink("../elsewhere", path), 0);
}

static void add_notes(const char *folder) {
  char path[PATH_BYTES];
  snprintf(path, sizeof path, "%s/step-00000001.notes", folder);
  assert_int_equal(close(creat(path, 0600)), 0);
}

TEST(a_link_is_not_followed_and_a_users_files_are_not_removed) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  each_file("a/*", add_notes);
  each_file("b/*", replace_by_link);
  resume("abc", 1);
  save_local(2);
  assert_warned("cannot use the local folder");
  save_shared(2);
  assert_ok(tess_manager_finish(j.manager));
  assert_int_equal(each_file("elsewhere/*", NULL), 2);
  assert_int_equal(each_file("[ac]/*/*", NULL), 1);
  assert_int_equal(each_file("a/*/*.notes", NULL), 1);
}

TEST(one_node_has_no_partner_and_says_so) {
  begin_test();
  resume("aaa", 0);
  assert_warned("no partner");
  save_local(1);
  resume_with("aa", 1, 1, 1, OPTIONS());
}

TEST(a_shared_save_that_a_failure_cut_short_is_due_at_once) {
  begin_test();
  resume("abc", 0);
  save_local(11);
  resume_with("abc", 0, 11, 11, OPTIONS(.keep_every = 10));
  assert_warned("step 10 was to stay for good");
  bool due;
  assert_ok(tess_manager_poll(j.manager, 12, &due));
  assert_true(due);
  save_shared(12);
  assert_ok(tess_manager_poll(j.manager, 13, &due));
  assert_false(due);
}

TEST(a_resume_from_a_local_step_remembers_which_shared_steps_stay) {
  begin_test();
  resume_with("abc", 0, 0, 0, OPTIONS(.keep_every = 2, .keep_last = 1));
  save_shared(2);
  save_shared(3);
  save_local(4);
  resume_with("abc", 0, 4, 4, OPTIONS(.keep_last = 1));
  save_shared(5);
  assert_int_equal(each_file("run/step-*", NULL), 2);
  assert_int_equal(each_file("run/step-00000002.h5", NULL), 1);
}

enum { SCALARS = 5000 }; /* for a head of more than one extent */

typedef struct mixture {
  int32_t rows[ROWS][COLUMNS];
  int64_t scalars[SCALARS];
  char text[16];
  tess_bytes bytes;
  int64_t first_row, row_count;
} mixture;

/* The last rank has the bytes, and the ranks share the rows in falling order. */
static tess_state *describe(mixture *values) {
  const int count = tess_rank_count(j.ctx), place = count - 1 - rank;
  values->first_row = (int64_t)ROWS * place / count;
  values->row_count = (int64_t)ROWS * (place + 1) / count - values->first_row;
  tess_state *state = tess_state_create(j.ctx);
  assert_ok(tess_state_add_block(
      state, "rows",
      TESS_OPTIONS(tess_block, TESS_I32, TESS_SHAPE(ROWS, COLUMNS),
                   TESS_SHAPE(values->row_count, COLUMNS), {values->first_row, 0}, values->rows)));
  assert_ok(
      tess_state_add(state, "empty",
                     tess_zeros(j.ctx, TESS_F32, TESS_SHAPE(0, 3), tess_sharding_split(j.ctx, 0))));
  assert_ok(tess_state_add_string(state, "text", values->text, sizeof values->text));
  if (place == 0) assert_ok(tess_state_add_bytes(state, "bytes", &values->bytes));
  for (int i = 0; i < SCALARS; i++) {
    char name[16];
    snprintf(name, sizeof name, "n/%d", i);
    assert_ok(tess_state_add_integer(state, name, &values->scalars[i]));
  }
  return state;
}

TEST(a_callers_blocks_bytes_strings_and_many_values_resume_too) {
  static mixture values;
  begin_test();
  resume("abc", 0);
  values = (mixture){.text = "a string", .bytes = {"bytes", 6}};
  tess_state *state = describe(&values);
  for (int i = 0; i < SCALARS; i++) values.scalars[i] = 3 * (int64_t)i;
  for (int64_t i = 0; i < values.row_count * COLUMNS; i++) {
    values.rows[i / COLUMNS][i % COLUMNS] = (int32_t)(values.first_row * COLUMNS + i);
  }
  assert_ok(tess_manager_save_local(j.manager, state, 1));
  join("cb");
  if (!j.ctx) return;
  memset(&values, 0, sizeof values);
  assert_made(tess_manager_open(describe(&values), in_folder("run"), &j.step,
                                &OPTIONS(.local_folder = j.folder)));
  assert_int_equal(j.step, 1);
  assert_string_equal(values.text, "a string");
  if (rank == 1) assert_string_equal(values.bytes.data, "bytes");
  for (int i = 0; i < SCALARS; i++) assert_int_equal(values.scalars[i], 3 * i);
  for (int64_t i = 0; i < values.row_count * COLUMNS; i++) {
    assert_int_equal(values.rows[i / COLUMNS][i % COLUMNS], values.first_row * COLUMNS + i);
  }
}

/* Parts of this size are given huge pages where the system has any. */
TEST(large_parts_in_ram_are_written_over_by_longer_and_shorter_ones) {
  enum { MOST = 1800005 };
  static const int64_t counts[] = {1500001, 1250003, MOST, 500007, MOST}; /* on each rank */
  static int64_t values[MOST];
  char ram[] = "/dev/shm/tessera-test-XXXXXX";
  begin_test();
  if (total_over_ranks(!mkdtemp(ram)) > 0) skip();
  resume_with("ab", 0, 0, 0, OPTIONS(.local_folder = ram));
  for (int step = 1; j.ctx && step <= COUNT(counts); step++) {
    const int64_t count = counts[step - 1], first = rank * count;
    tess_state *state = tess_state_create(j.ctx);
    assert_ok(tess_state_add_block(state, "values",
                                   TESS_OPTIONS(tess_block, TESS_I64, TESS_SHAPE(2 * count),
                                                TESS_SHAPE(count), {first}, values)));
    for (int64_t i = 0; i < count; i++) values[i] = first + i + step;
    assert_ok(tess_manager_save_local(j.manager, state, step));
    memset(values, 0, sizeof values);
    assert_ok(
        tess_file_restore(tess_local_step_open(j.ctx, in_folder("run"), ram, step), state, NULL));
    for (int64_t i = 0; i < count; i++) CHECK(values[i] == first + i + step, "%" PRId64, i);
  }
  if (j.ctx) {
    char found[256] = "";
    assert_ok(tess_local_steps_visit(j.ctx, in_folder("run"), ram, note_step, found));
    assert_string_equal(found, "5 x2 4 x2 ");
    assert_ok(tess_manager_save(j.manager, 5));
    assert_ok(tess_manager_finish(j.manager));
  }
  assert_int_equal(rmdir(ram), 0);
}

static tess_status read_value(tess_file *file, void *value) {
  return tess_file_read(file, tess_file_find(file, "value"), 0, 1, value);
}

static uint64_t digest_of(tess_file *file) {
  tess_file_report report = {.size = sizeof report};
  assert_ok(tess_file_read_report(file, &report));
  return report.digest;
}

TEST(a_local_step_reads_verifies_and_gathers_as_the_checkpoint_of_that_state) {
  begin_test();
  resume("abc", 0);
  save_local(1);
  assert_ok(tess_save(j.state, in_folder("direct.h5"), NULL));
  save_local(2);
  join("cab");
  int64_t step = 0, value = 0;
  assert_ok(tess_manager_peek(j.ctx, in_folder("run"), j.folder, read_value, &value, &step));
  assert_true(step == 2 && value == 2);
  assert_refused(!tess_local_step_open(j.ctx, in_folder("run"), j.folder, 3), "no such local step");

  tess_file *file = tess_local_step_open(j.ctx, in_folder("run"), j.folder, 1);
  assert_ok(tess_file_verify(file, NULL, NULL));
  assert_ok(
      tess_file_save(file, in_folder("gathered.h5"), TESS_OPTIONS(tess_save_options, .step = 1)));
  tess_file *gathered = tess_file_open(j.ctx, in_folder("gathered.h5"), NULL);
  assert_ok(tess_file_verify(gathered, NULL, NULL));
  assert_holds(tess_file_load(gathered, "array", tess_sharding_split(j.ctx, 1)), 1);
  assert_int_equal(digest_of(file), digest_of(tess_file_open(j.ctx, in_folder("direct.h5"), NULL)));
  assert_int_equal(digest_of(file), digest_of(gathered));
  int32_t first;
  const tess_status status = tess_file_read(file, tess_file_find(file, "array"), 0, 1, &first);
  assert_int_equal(total_over_ranks(status == TESS_ERROR_UNSUPPORTED), 1);
  end_job();
}

SUITE_MAIN
