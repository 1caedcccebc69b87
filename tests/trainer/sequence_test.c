/* The memory that the trainer's model takes when its sequence is split. */
#include "harness/suite.h"
#include "trainer/mesh.h"
#include "trainer/model.h"

enum { LAYERS = 8, WIDTH = 32, HEADS = 2, SEQ = 256, VOCABULARY = 64 };

static gpt_model model;

static gpt_config config_of(int64_t family, bool recomputes) {
  const gpt_architecture sizes = {.family = family,
                                  .layers = LAYERS,
                                  .width = WIDTH,
                                  .heads = HEADS,
                                  .kv_heads = HEADS,
                                  .head_width = WIDTH / HEADS,
                                  .hidden = 4 * WIDTH,
                                  .positions = SEQ,
                                  .vocabulary = VOCABULARY,
                                  .norm_epsilon = 1e-5,
                                  .rotary_base = 100,
                                  .rotary_factor = 1};
  return (gpt_config){sizes, TESS_F32, TESS_F32, .recomputes = recomputes};
}

/* The gradients' sums over the ranks stay pending. One block's new terms of them still count in the
 * peak, as does the kernels' workspace. Neither shrinks with more ranks, so at these sizes the
 * bound holds on up to 4. */
static void run_pass(tess_batch batch) {
  const tess_scope scope = tess_scope_open(ctx);
  tess_parts all = {.stop = GPT_FIRST_BLOCK + model.config.architecture.layers + 1};
  assert_ok(tess_backward(gpt_loss(NULL, batch, &all, &model)));
  tess_scope_close(scope);
}

/* A pass's peak on the busiest rank, beyond the weights and their gradients, for one row. Under
 * `data` one rank has all of that row. */
static double activation_bytes(const char *mesh, gpt_config config) {
  const tess_scope scope = tess_scope_open(ctx);
  assert_ok(gpt_create(&model, ctx, config, gpt_create_mesh(ctx, mesh)));
  for (int i = 0; i < model.parameter_count; i++) assert_ok(tess_track(model.parameters[i].array));
  tess_array *ids = tess_zeros(ctx, TESS_I32, TESS_SHAPE(1, SEQ), model.batch_sharding);
  run_pass((tess_batch){ids, ids});
  assert_ok(tess_reset_peak(ctx));
  const int64_t before = counters_now().live_bytes;
  run_pass((tess_batch){ids, ids});
  const int64_t peak = most_over_ranks(counters_now().peak_bytes - before);
  tess_scope_close(scope);
  return (double)peak;
}

TEST(a_rank_holds_its_share_of_the_activations) {
  for (int i = 0; i < 4; i++) {
    const gpt_config config = config_of(i % 2 ? GPT_LLAMA : GPT_GPT2, i / 2);
    const double whole = activation_bytes("data=-1", config);
    const double share = activation_bytes("sequence=-1", config) / whole * ranks;
    if (rank == 0) {
      printf("%s%s: %.3f / %d of one rank's\n", i % 2 ? "llama" : "gpt2",
             config.recomputes ? ", recomputed" : "", share, ranks);
    }
    CHECK(share <= 1.2, "%.3f / %d of one rank's", share, ranks);
  }
}

/* A recomputed block keeps only the stream that enters it. */
TEST(tensor_parallelism_splits_the_residual_stream) {
  gpt_config config = config_of(GPT_LLAMA, true);
  const double shallow = activation_bytes("model=-1", config);
  config.architecture.layers *= 2;
  const double each = (activation_bytes("model=-1", config) - shallow) / LAYERS;
  const double share = each / sizeof(float[SEQ][WIDTH]) * ranks;
  CHECK(share > 0.9 && share <= 1.2, "a block keeps %.3f / %d of the stream", share, ranks);
}

SUITE_MAIN
