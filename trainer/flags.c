/* The table of flags, and its parser. */
#include "flags.h"

#include <argp.h>
#include <stdlib.h>
#include <string.h>
#include <tessera/tessera.h>

#define INTEGER(field) GPT_INTEGER, offsetof(gpt_flags, field)
#define CHOICE(field) GPT_CHOICE, offsetof(gpt_flags, field)
#define REAL(field) GPT_REAL, offsetof(gpt_flags, field)
#define TEXT(field) GPT_TEXT, offsetof(gpt_flags, field)
#define SWITCH(field) GPT_SWITCH, offsetof(gpt_flags, field)
#define MAX_STEPS 1e12

const gpt_flag GPT_FLAGS[] = {
    {"family", GPT_FAMILY_CHOICES, GPT_MODEL, CHOICE(model.family), "gpt2", .help = "Its kind"},
    {"layers", "N", GPT_MODEL, INTEGER(model.layers), "4", 1, GPT_MAX_LAYERS, "Blocks"},
    {"width", "N", GPT_MODEL, INTEGER(model.width), "128", 1, 65536, "Features of a token"},
    {"heads", "N", GPT_MODEL, INTEGER(model.heads), "4", 1, 65536, "Heads of queries"},
    {"kv-heads", "N", GPT_MODEL, INTEGER(model.kv_heads), NULL, 0, 65536,
     "Heads of keys and values, which divide those [--heads]"},
    {"head-width", "N", GPT_MODEL, INTEGER(model.head_width), NULL, 0, 65536,
     "Features of a head [--width / --heads]"},
    {"hidden", "N", GPT_MODEL, INTEGER(model.hidden), NULL, 0, 1 << 20,
     "Features within a feed-forward layer [4 * --width]"},
    {"positions", "N", GPT_MODEL, INTEGER(model.positions), NULL, 1, 1 << 24,
     "The longest sequence that it can take [--seq]"},
    {"vocabulary", "N", GPT_MODEL, INTEGER(model.vocabulary), "256", 1, 1 << 24, "Kinds of token"},
    {"embeddings", "untied|tied", GPT_MODEL, CHOICE(model.tied), "tied",
     .help = "Whether the table of tokens is also the output layer"},
    {"norm-epsilon", "X", GPT_MODEL, REAL(model.norm_epsilon), "1e-5", 1e-30, 1, "Of the norms"},
    {"window", "N", GPT_MODEL, INTEGER(model.window), NULL, 0, 1 << 24,
     "The most tokens that one attends to, in Mistral and Mixtral [all]"},
    {"rotary-base", "X", GPT_MODEL, REAL(model.rotary_base), "10000", 1, 1e30,
     "The base of the rotary positions' frequencies"},
    {"rotary-factor", "X", GPT_MODEL, REAL(model.rotary_factor), "1", 1, 1e6,
     "Llama 3's scaling divides the low frequencies by it"},
    {"rotary-low", "X", GPT_MODEL, REAL(model.rotary_low), "1", 1e-6, 1e6,
     "Frequencies of fewer turns than this in --rotary-positions are low"},
    {"rotary-high", "X", GPT_MODEL, REAL(model.rotary_high), "4", 1e-6, 1e6,
     "Those of more turns than this stay as they are"},
    {"rotary-positions", "N", GPT_MODEL, INTEGER(model.rotary_positions), "8192", 1, 1 << 24,
     "The longest sequence before that scaling"},
    {"experts", "N", GPT_MODEL, INTEGER(model.experts), "8", 1, 65536,
     "Feed-forward layers in each block of a mixture"},
    {"experts-per-token", "N", GPT_MODEL, INTEGER(model.experts_per_token), "2", 1, 65536,
     "How many of them the router chooses for a token"},
    {"expert-weights", "raw|normalized", GPT_MODEL, CHOICE(model.normalizes_choices), "normalized",
     .help = "Whether the chosen experts' probabilities are scaled to add up to 1, in Qwen3-MoE"},

    {"seq", "N", GPT_RECIPE, INTEGER(seq), "128", 1, 1 << 20, "Tokens in a sample"},
    {"end-token", "ID", GPT_RECIPE, INTEGER(end_token), "-1", GPT_NO_END_TOKEN, 1 << 24,
     "It ends a document: attention and positions start afresh after it; -1 for none"},
    {"batch", "N", GPT_RECIPE, INTEGER(batch), "16", 1, 1 << 24, "Samples in a step, in all ranks"},
    {"micro-batch", "N", GPT_RECIPE, INTEGER(micro_batch), NULL, 0, 1 << 24,
     "The most samples that a rank works on at once [all, or 1 with stages]"},
    {"seed", "N", GPT_RECIPE, INTEGER(seed), "0", 0, UINT32_MAX, "Of the weights and the batches"},
    {"optimizer", "adamw|sgd", GPT_RECIPE, CHOICE(optimizer), "adamw", .help = "The update rule"},
    {"momentum", "X", GPT_RECIPE, REAL(momentum), "0.9", 0, 0.999999, "SGD's, or AdamW's beta1"},
    {"beta2", "X", GPT_RECIPE, REAL(beta2), "0.95", 0, 0.999999, "AdamW's"},
    {"learning-rate", "X", GPT_RECIPE, REAL(learning_rate), "0.002", 0, 1e30, "The peak rate"},
    {"warmup-steps", "N", GPT_RECIPE, INTEGER(warmup_steps), "100", 0, MAX_STEPS,
     "The step at which the rate peaks"},
    {"decay-steps", "N", GPT_RECIPE, INTEGER(decay_steps), "2000", 0, MAX_STEPS,
     "The step at which its cosine ends"},
    {"decay-to", "X", GPT_RECIPE, REAL(decay_to), "0.1", 0, 1, "The part of the peak then left"},
    {"weight-decay", "X", GPT_RECIPE, REAL(weight_decay), "0.1", 0, 1e3, "Of the matrices"},
    {"clip", "X", GPT_RECIPE, REAL(clip), "1", 0, 1e30, "The gradients' greatest norm; 0 for any"},
    {"balancing-weight", "X", GPT_RECIPE, REAL(balancing_weight), "0.001", 0, 1e3,
     "Of a mixture's balancing loss, in place of config.json's router_aux_loss_coef"},

    {"data", "FILE", GPT_RUN, TEXT(data),
     .help = "What to learn: llm.c's .bin, a .npy of tokens, or text, whose bytes are the tokens"},
    {"mask", "FILE", GPT_RUN, TEXT(mask),
     .help = "A .npy as long as the tokens: nonzero where predicting that token counts"},
    {"token-dtype", "u8|i8|u16|i16|u32|i32|u64|i64", GPT_RUN, CHOICE(token_dtype),
     .help = "A data file with no header holds such tokens, little-endian, and not text"},
    {"steps", "N", GPT_RUN, INTEGER(steps), "1000", 0, MAX_STEPS, "The step to end at"},
    {"init", "DIR", GPT_RUN, TEXT(init), .help = "Start from a Hugging Face folder"},
    {"export", "DIR", GPT_RUN, TEXT(export_dir), .help = "Write such a folder at the end"},
    {"export-dtype", "f32|bf16|f16", GPT_RUN, CHOICE(export_dtype), "f32",
     .help = "Of the weights in it"},
    {"parallel", "dp|fsdp|tp|hsdp", GPT_RUN, CHOICE(parallel), "dp",
     .help = "dp replicates the weights over the `data` axis, fsdp splits them, and hsdp splits "
             "them within each node; tp is short "
             "for --mesh " GPT_TENSOR_PARALLEL},
    {"mesh", "SPEC", GPT_RUN, TEXT(mesh), "data=-1",
     .help = "The ranks as a grid of any of data, model, sequence, stage and expert"},
    {"interleave", "N", GPT_RUN, INTEGER(interleave), "1", 1, GPT_MAX_LAYERS,
     "The times that the blocks go round the stages"},
    {"stage-layers", "N,N,...", GPT_RUN, TEXT(stage_layers),
     .help = "The blocks of each stage, and then of each again to interleave [even]"},
    {"precision", "f32|bf16", GPT_RUN, CHOICE(precision), "f32",
     .help = "Of the arithmetic; the weights stay in f32"},
    {"reproducible", NULL, GPT_RUN, SWITCH(reproducible),
     .help = "The same bits on any number of ranks; --micro-batch is then 1 unless given"},
    {"recompute", NULL, GPT_RUN, SWITCH(recompute),
     .help = "Keep only each block's input, and run the block again for its gradients"},
    {"metrics", "FILE", GPT_RUN, TEXT(metrics), .help = "Append a JSON line for each step"},
    {"eval-data", "FILE", GPT_RUN, TEXT(eval_data), .help = "Measure the loss on it at the end"},
    {"eval-mask", "FILE", GPT_RUN, TEXT(eval_mask), .help = "As --mask, for --eval-data"},
    {"eval-every", "N", GPT_RUN, INTEGER(eval_every), NULL, 0, MAX_STEPS,
     "Also measure it every N steps"},
    {"eval-batches", "N", GPT_RUN, INTEGER(eval_batches), "8", 1, MAX_STEPS,
     "The most batches to measure it on"},

    {"sample", "N", GPT_SAMPLING, INTEGER(sample), "200", 0, GPT_MAX_SAMPLE,
     "The most tokens to generate, if there is a prompt or the tokens are bytes"},
    {"prompt", "TEXT", GPT_SAMPLING, TEXT(prompt),
     .help = "What they follow; tessera-tokens applies the model's tokeniser"},
    {"chat", NULL, GPT_SAMPLING, SWITCH(chat),
     .help = "The prompt is a user's turn, for the model's chat template"},
    {"prompt-tokens", "ID,ID,...", GPT_SAMPLING, TEXT(prompt_tokens),
     .help = "A prompt as tokens; the sample is then shown as tokens too"},
    {"temperature", "X", GPT_SAMPLING, REAL(temperature), "0.8", 0, 1e6,
     "It divides the logits; 0 takes the likeliest token"},

    {"checkpoint-dir", "DIR", GPT_CHECKPOINTS, TEXT(checkpoint_dir),
     .help = "Resume from its newest good step, and save there at the end"},
    {"checkpoint-every", "N", GPT_CHECKPOINTS, INTEGER(checkpoint_every), NULL, 0, MAX_STEPS,
     "Also save every N steps"},
    {"checkpoint-seconds", "X", GPT_CHECKPOINTS, REAL(checkpoint_seconds), NULL, 0, 1e9,
     "Also save after X seconds of work"},
    {"seconds-between-failures", "X", GPT_CHECKPOINTS, REAL(seconds_between_failures), NULL, 0, 1e9,
     "The mean time between failures: also save as often as then loses the least time"},
    {"keep", "N", GPT_CHECKPOINTS, INTEGER(keep), NULL, 0, MAX_STEPS,
     "Keep only the last N checkpoints"},
    {"keep-every", "N", GPT_CHECKPOINTS, INTEGER(keep_every), NULL, 0, MAX_STEPS,
     "Save every Nth step, and keep it for good"},
    {"keep-best", "N", GPT_CHECKPOINTS, INTEGER(keep_best), NULL, 0, MAX_STEPS,
     "Keep the N checkpoints of least loss, on --eval-data or else on --data, beside the last"},
    {"local-dir", "DIR", GPT_CHECKPOINTS, TEXT(local_dir),
     .help =
         "A folder on each node, for steps that outlast the loss of a node [TESSERA_LOCAL_DIR]"},
    {"local-every", "N", GPT_CHECKPOINTS, INTEGER(local_every), NULL, 0, MAX_STEPS,
     "Save there every N steps"},
    {"local-copies", "N", GPT_CHECKPOINTS, INTEGER(local_copies), "1", 0, 1 << 20,
     "How many other nodes keep a copy of each node's part"},
    {"time-limit", "X", GPT_CHECKPOINTS, REAL(time_limit), NULL, 0, 1e9,
     "Save and stop within X seconds, as on SIGUSR1, TERM, INT or HUP [SLURM_JOB_END_TIME]"},
    {"background", NULL, GPT_CHECKPOINTS, SWITCH(background), .help = "Train on while saving"},
    {"override", NULL, GPT_CHECKPOINTS, SWITCH(override),
     .help = "Resume even though the recipe has changed"},

    {"dry-run", NULL, GPT_DRY_RUN, SWITCH(dry_run),
     .help = "Print what a step would cost each rank, with no weights, data or mpirun; for GPUs, "
             "set TESSERA_DEVICE=cuda"},
    {"ranks", "N", GPT_DRY_RUN, INTEGER(ranks), NULL, 1, 1 << 20, "Of the job"},
    {"ranks-per-node", "N", GPT_DRY_RUN, INTEGER(ranks_per_node), "8", 1, 1 << 20, "On each node"},
    {"every-rank", NULL, GPT_DRY_RUN, SWITCH(every_rank),
     .help = "Play every rank, and not only the first of each stage"},
    {"fit", "GIB", GPT_DRY_RUN, REAL(fit), NULL, 1e-6, 1e6,
     "List the meshes that fit this memory and have the sizes that --mesh gives, the fastest "
     "first"},
    {"rank-flops", "X", GPT_DRY_RUN, REAL(rank_flops), "4e14", 1, 1e30,
     "A rank's arithmetic in a second, for the projected time"},
    {"node-bandwidth", "X", GPT_DRY_RUN, REAL(node_bandwidth), "3e11", 1, 1e30,
     "The bytes that a rank receives in a second from its own node"},
    {"network-bandwidth", "X", GPT_DRY_RUN, REAL(network_bandwidth), "5e10", 1, 1e30,
     "And from other nodes"},
    {"json", NULL, GPT_DRY_RUN, SWITCH(json), .help = "Print a JSON line for each mesh"},
    {0}};

enum { FLAG_COUNT = sizeof GPT_FLAGS / sizeof *GPT_FLAGS - 1, FIRST_KEY = 1000 };
_Static_assert((int)FLAG_COUNT <= (int)GPT_MAX_FLAGS, "gpt_flags.given has a place for each flag");

const gpt_flag *gpt_flag_named(const char *name) {
  const gpt_flag *flag = GPT_FLAGS;
  while (flag->name && strcmp(flag->name, name) != 0) flag++;
  return flag;
}

/* Empty past the last. */
static gpt_word choice_at(const gpt_flag *flag, int64_t place) {
  const char *at = flag->argument;
  for (; place != 0 && *at; at++) place -= *at == '|';
  gpt_word word;
  snprintf(word.text, sizeof word.text, "%.*s", (int)strcspn(at, "|"), at);
  return word;
}

double gpt_flag_number(const gpt_flags *flags, const gpt_flag *flag) {
  const void *value = (const char *)flags + flag->offset;
  return flag->type == GPT_REAL ? *(const double *)value : (double)*(const int64_t *)value;
}

gpt_word gpt_flag_word(const gpt_flags *flags, const gpt_flag *flag) {
  const double number = gpt_flag_number(flags, flag);
  if (flag->type == GPT_CHOICE) return choice_at(flag, (int64_t)number);
  gpt_word word;
  snprintf(word.text, sizeof word.text, "%.15g", number);
  return word;
}

/* -1 for a word that is none of the choices. */
static int64_t place_of(const gpt_flag *flag, const char *text) {
  for (int64_t place = 0; *choice_at(flag, place).text; place++) {
    if (strcmp(choice_at(flag, place).text, text) == 0) return place;
  }
  return -1;
}

bool gpt_flag_set_number(gpt_flags *flags, const gpt_flag *flag, double number) {
  const bool whole = flag->type != GPT_REAL;
  const bool fits = flag->type == GPT_CHOICE ? number >= 0 && number <= INT32_MAX &&
                                                   *choice_at(flag, (int64_t)number).text
                                             : number >= flag->least && number <= flag->most;
  if (!fits || (whole && number != (double)(int64_t)number)) return false;
  if (whole) *(int64_t *)gpt_flag_value(flags, flag) = (int64_t)number;
  if (!whole) *(double *)gpt_flag_value(flags, flag) = number;
  return true;
}

bool gpt_inherit_flags(gpt_flags *flags, const gpt_flags *from, gpt_flag_group group) {
  for (const gpt_flag *flag = GPT_FLAGS; flag->name; flag++) {
    if (flag->group != group || gpt_flag_given(flags, flag)) continue;
    if (!gpt_flag_set_number(flags, flag, gpt_flag_number(from, flag))) return false;
  }
  return true;
}

/* False if the flag cannot take that text. */
static bool set_flag(gpt_flags *flags, const gpt_flag *flag, const char *text) {
  if (flag->type == GPT_CHOICE)
    return gpt_flag_set_number(flags, flag, (double)place_of(flag, text));
  if (flag->type == GPT_TEXT) {
    *(const char **)gpt_flag_value(flags, flag) = text;
    return true;
  }
  if (flag->type == GPT_SWITCH) {
    *(bool *)gpt_flag_value(flags, flag) = true;
    return true;
  }
  char *end;
  const double number = strtod(text, &end);
  return end != text && !*end && gpt_flag_set_number(flags, flag, number);
}

gpt_flags gpt_default_flags(void) {
  gpt_flags flags = {0};
  for (const gpt_flag *flag = GPT_FLAGS; flag->name; flag++) {
    if (flag->initial) set_flag(&flags, flag, flag->initial);
  }
  return flags;
}

void gpt_derive_sizes(gpt_architecture *model) {
  if (model->kv_heads == 0) model->kv_heads = model->heads;
  if (model->head_width == 0 && model->heads > 0) model->head_width = model->width / model->heads;
  if (model->hidden == 0) model->hidden = 4 * model->width;
}

/* tess_fail makes the user's words safe for a terminal. */
#define REFUSE(state, ...) \
  (tess_fail(TESS_ERROR_ARGUMENT, __VA_ARGS__), argp_error(state, "%s", tess_last_error()))

static void read_flag(const struct argp_state *state, const gpt_flag *flag, const char *text) {
  gpt_flags *flags = state->input;
  flags->given[flag - GPT_FLAGS] = true;
  if (set_flag(flags, flag, text)) return;
  if (flag->type == GPT_CHOICE) {
    REFUSE(state, "--%s is \"%s\", not one of %s", flag->name, text, flag->argument);
  }
  REFUSE(state, "--%s is \"%s\", not a %snumber from %.15g to %.15g", flag->name, text,
         flag->type == GPT_INTEGER ? "whole " : "", flag->least, flag->most);
}

/* A flag that would do nothing alone. */
static void check_companion(const struct argp_state *state, const gpt_flag *flag) {
  const gpt_flags *flags = state->input;
  if (flag->group == GPT_CHECKPOINTS && !flags->checkpoint_dir) {
    REFUSE(state, "--%s needs --checkpoint-dir", flag->name);
  }
  if (flag->group == GPT_DRY_RUN && !flags->dry_run) {
    REFUSE(state, "--%s needs --dry-run", flag->name);
  }
  const bool serves_keep_best = flags->keep_best > 0 && strcmp(flag->name, "eval-batches") == 0;
  if (strncmp(flag->name, "eval-", strlen("eval-")) == 0 && !flags->eval_data &&
      !serves_keep_best) {
    REFUSE(state, "--%s needs --eval-data", flag->name);
  }
  if (strcmp(flag->name, "export-dtype") == 0 && !flags->export_dir) {
    REFUSE(state, "--export-dtype needs --export");
  }
  if (strcmp(flag->name, "interleave") == 0 && flags->stage_layers) {
    REFUSE(state, "--interleave and --stage-layers exclude each other: a longer list interleaves");
  }
  if (strcmp(flag->name, "chat") == 0 && !flags->prompt) REFUSE(state, "--chat needs --prompt");
}

/* A run that takes no step needs no --data, if it has something else to do. */
static void check_without_data(const struct argp_state *state) {
  const gpt_flags *flags = state->input;
  const bool has_other_work = gpt_has_prompt(flags) || flags->export_dir || flags->eval_data;
  if (!has_other_work || flags->mask) REFUSE(state, "--data FILE is missing");
  if (flags->steps > 0) {
    REFUSE(state, "--data FILE is missing; to only sample, evaluate or export, give --steps 0");
  }
}

static void finish(const struct argp_state *state) {
  gpt_flags *flags = state->input;
  gpt_architecture *model = &flags->model;
  if (flags->dry_run && flags->ranks == 0) REFUSE(state, "--dry-run needs --ranks N");
  if (!flags->data && !flags->dry_run) check_without_data(state);
  if (flags->prompt && flags->prompt_tokens) {
    REFUSE(state, "--prompt and --prompt-tokens exclude each other");
  }
  if (!flags->init && model->head_width == 0 && model->width % model->heads != 0) {
    REFUSE(state, "--heads %d does not divide --width %d", (int)model->heads, (int)model->width);
  }
  if (flags->warmup_steps > flags->decay_steps) {
    REFUSE(state, "--warmup-steps %lld is past --decay-steps %lld", (long long)flags->warmup_steps,
           (long long)flags->decay_steps);
  }
  for (const gpt_flag *flag = GPT_FLAGS; flag->name; flag++) {
    if (gpt_flag_given(flags, flag)) check_companion(state, flag);
  }
  if (model->positions == 0) model->positions = flags->seq;
  flags->masked = flags->mask != NULL;
  if (flags->parallel == GPT_TP && !gpt_flag_given(flags, gpt_flag_named("mesh"))) {
    flags->mesh = GPT_TENSOR_PARALLEL;
  }
}

static error_t read_key(int key, char *text, struct argp_state *state) {
  if (key == ARGP_KEY_ARG) {
    REFUSE(state, "\"%s\" follows no flag; a file to learn is given with --data", text);
  } else if (key == ARGP_KEY_END) {
    finish(state);
  } else if (key >= FIRST_KEY && key < FIRST_KEY + FLAG_COUNT) {
    read_flag(state, &GPT_FLAGS[key - FIRST_KEY], text);
  } else {
    return ARGP_ERR_UNKNOWN;
  }
  return 0;
}

static char *add_default(int key, const char *text, void *input) {
  (void)input;
  if (key < FIRST_KEY || key >= FIRST_KEY + FLAG_COUNT) return (char *)text;
  const char *initial = GPT_FLAGS[key - FIRST_KEY].initial;
  char *longer;
  return initial && asprintf(&longer, "%s [%s]", text, initial) >= 0 ? longer : (char *)text;
}

static void print_version(FILE *stream, struct argp_state *state) {
  (void)state;
  fprintf(stream, "tessera-gpt %s\n", tess_version());
}

gpt_flags gpt_parse_flags(int argc, char **argv) {
  static const char *const headings[] = {"The model, which --init or a checkpoint also gives:",
                                         "The recipe, which a resume must repeat:",
                                         "This run:",
                                         "A sample, at the end:",
                                         "Checkpoints:",
                                         "A dry run:"};
  struct argp_option options[FLAG_COUNT + GPT_DRY_RUN + 2] = {{0}};
  struct argp_option *option = options;
  for (int i = 0; i < FLAG_COUNT; i++) {
    const gpt_flag *flag = &GPT_FLAGS[i];
    if (i == 0 || flag->group != GPT_FLAGS[i - 1].group) (option++)->doc = headings[flag->group];
    *option++ = (struct argp_option){flag->name, FIRST_KEY + i, flag->argument, 0, flag->help};
  }
  const struct argp parser = {
      options, read_key, "--data FILE\n--dry-run --ranks N",
      "Trains a language model on any number of ranks, with or without mpirun.",
      .help_filter = add_default};
  argp_program_version_hook = print_version;

  /* mpirun kills the job when any rank fails, so the others leave the failing to the first. */
  FILE *const out = stdout, *const errors = stderr;
  FILE *nowhere = tess_launcher_rank() == 0 ? NULL : fopen("/dev/null", "w");
  if (nowhere) {
    stdout = stderr = nowhere;
    argp_err_exit_status = 0;
  }
  gpt_flags flags = gpt_default_flags();
  if (argp_parse(&parser, argc, argv, 0, NULL, &flags) != 0) exit(argp_err_exit_status);
  stdout = out;
  stderr = errors;
  if (nowhere) fclose(nowhere);
  return flags;
}
