/* Under TESSERA_CHECK, ranks that disagree on a training call are all told so. */
#include "harness/test_folder.h"

TEST(ranks_that_disagree_on_a_step_a_seed_or_a_rate_all_get_an_error) {
  new_folder();
  const char *text = put_file("text", "enough for a few samples", 24);
  assert_refused(
      !tess_loader_open(ctx, text, 2, 3, TESS_OPTIONS(tess_loader_options, .seed = rank)),
      "tess_loader_open");
  const tess_loader *loader = tess_loader_open(ctx, text, 2, 3, NULL);
  const tess_sharding *rows = tess_sharding_split(ctx, 0);
  assert_refused(!tess_loader_batch(loader, 1 + rank, rows).inputs, "tess_loader_batch");
  assert_made(tess_loader_batch(loader, 1, rows).inputs);
  assert_refused(tess_optimizer_step(tess_sgd_create(ctx, NULL), rank), "tess_optimizer_step");
}

TEST(a_rank_that_saves_while_another_polls_harms_no_folder) {
  int64_t step = 0;
  tess_manager *manager = tess_manager_open(tess_state_create(ctx), new_folder(), &step, NULL);
  tess_preemption *preemption = tess_preemption_create(ctx, NULL);
  const char *reason;
  assert_refused(rank ? tess_manager_save(manager, 1) : tess_preemption_poll(preemption, &reason),
                 "tess_manager_save");
  assert_refused(tess_manager_save(manager, 1 + rank), "tess_manager_save");
  assert_ok(tess_manager_save(manager, 3));
  assert_string_equal(folder_listing(), ".owner step-00000003.h5 ");
}

SUITE_MAIN
