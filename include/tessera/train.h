/* What a training job needs: optimisers, a schedule, a batch loader, micro-batches, a folder of
 * checkpoints, and preemption. Steps count from 1. A new handle belongs to the innermost scope. */
#ifndef TESSERA_TRAIN_H
#define TESSERA_TRAIN_H

#include <tessera/checkpoint.h>
#include <tessera/core.h>

/* An optimiser keeps its parameters alive, and holds its own state sharded as they are. */
typedef struct tess_optimizer tess_optimizer;

/* Zero means zero in these fields, so start from tess_adamw_defaults. NULL gives the defaults. */
typedef struct tess_adamw_options {
  size_t size;
  double beta1, beta2;
  double epsilon;
  double clip_norm; /* scales all gradients down to this joint Euclidean norm; 0: never */
} tess_adamw_options;

/* PyTorch's. */
static inline tess_adamw_options tess_adamw_defaults(void) {
  const tess_adamw_options defaults = {sizeof defaults, 0.9, 0.999, 1e-8, 0};
  return defaults;
}

typedef struct tess_sgd_options {
  size_t size;
  double momentum; /* 0: none, and no state */
  double clip_norm;
} tess_sgd_options;

/* Local, but alike on every rank. Both are PyTorch's, so SGD adds the weight decay to the gradient
 * and AdamW applies it to the weight. */
TESS_API tess_optimizer *tess_adamw_create(tess_context *ctx, const tess_adamw_options *options);
TESS_API tess_optimizer *tess_sgd_create(tess_context *ctx, const tess_sgd_options *options);

/* Collective. Tracks a float array, in any sharding but an opaque one, and updates it from now on.
 * A tied weight is added once. */
TESS_API tess_status tess_optimizer_add(tess_optimizer *optimizer, const char *name,
                                        tess_array *parameter, double weight_decay);

/* Local, but alike on every rank. Adds PREFIX/step to a state, with PREFIX/first_moment/NAME and
 * PREFIX/second_moment/NAME, or PREFIX/velocity/NAME. The state must hold every parameter already,
 * and the optimiser takes no more afterwards. The state keeps the optimiser alive, and refuses to
 * be saved while tess_optimizer_check_finite fails. */
TESS_API tess_status tess_optimizer_register(tess_optimizer *optimizer, tess_state *state,
                                             const char *prefix);

/* Collective. Updates in place each parameter that a gradient has reached, and forgets the
 * gradients. The host does not wait for the device. */
TESS_API tess_status tess_optimizer_step(tess_optimizer *optimizer, double learning_rate);

/* Local. The joint norm of the last step's gradients before clipping, as a replicated f64 scalar.
 */
TESS_API tess_array *tess_optimizer_gradient_norm(const tess_optimizer *optimizer);

/* Collective. TESS_ERROR_DAMAGED if that norm is not finite, so that the step has spoilt the
 * parameters. Restoring another step clears that. The host waits for the device. */
TESS_API tess_status tess_optimizer_check_finite(const tess_optimizer *optimizer);

/* Local. A learning rate that rises in a line to `peak` at step `warmup_end`, falls along half a
 * cosine to `least` at step `decay_end`, and stays there. */
TESS_API double tess_cosine_schedule(int64_t step, double peak, double least, int64_t warmup_end,
                                     int64_t decay_end);

/* Batches of a file of tokens: llm.c's .bin, a .npy of integers with one axis, or text, whose bytes
 * are the tokens. Sample i is the sequence + 1 tokens from i * sequence on. Each epoch takes every
 * sample once, in an order that follows from the seed, and a batch runs on into the next epoch. A
 * loader has no position, so there is nothing of it to checkpoint. */
typedef struct tess_loader tess_loader;

typedef struct tess_loader_options {
  size_t size;
  uint64_t seed;
  /* Tokens lie below this; by default, below 2^31. Opening checks the first 2^24 tokens for each
   * rank, and each batch is checked as it is read. */
  int64_t vocabulary;
} tess_loader_options;

/* A row is a sample. A loader's are i32 [batch, sequence], with the targets one token later, or
 * NULL after a failure. */
typedef struct tess_batch {
  tess_array *inputs, *targets;
  /* Any other arrays that have a row for each sample, such as masks. A loader gives none. The
   * list that a loss function gets lasts for that call. No gradient reaches a batch. */
  tess_array *const *extras;
  int64_t extra_count;
} tess_batch;

/* Collective. Maps the file, which must not change while the loader lasts. `batch` is global. */
TESS_API tess_loader *tess_loader_open(tess_context *ctx, const char *path, int64_t batch,
                                       int64_t sequence, const tess_loader_options *options);

typedef struct tess_loader_report {
  size_t size;
  const char *format; /* "text", "llm.c" or "npy" */
  int64_t tokens;
  int64_t samples; /* in an epoch */
} tess_loader_report;

/* Local. Fills a struct whose `size` the caller has set. */
TESS_API tess_status tess_loader_read_report(const tess_loader *loader, tess_loader_report *report);

/* Collective. The values depend on the seed and the step alone. Each rank reads only its tile. */
TESS_API tess_batch tess_loader_batch(const tess_loader *loader, int64_t step,
                                      const tess_sharding *sharding);

/* Collective. Gives the mean loss of the batch's rows, as an array of one element. */
typedef tess_array *(*tess_loss_function)(tess_batch batch, void *argument);

/* Collective. Both give the whole batch's mean loss, untracked. Each rank works through its rows
 * `micro_batch` at a time, or all at once for 0. No row moves, so the batch's arrays must all be in
 * one sharding. tess_evaluate keeps no tape. tess_accumulate_gradients adds the mean loss's
 * gradient to each parameter's, and starts each pending sum as soon as the last backward pass is
 * past it. In reproducible mode the rows do move, and 0 means 1: see docs/reproducible.md. */
TESS_API tess_array *tess_accumulate_gradients(tess_loss_function function, tess_batch batch,
                                               int64_t micro_batch, void *argument);
TESS_API tess_array *tess_evaluate(tess_loss_function function, tess_batch batch,
                                   int64_t micro_batch, void *argument);

/* A folder of checkpoints of one state, named step-00000100.h5 and so on. */
typedef struct tess_manager tess_manager;

typedef struct tess_manager_options {
  size_t size;
  int64_t every_steps;  /* a save is due at each multiple */
  double every_seconds; /* and after this much work since the last one */
  int64_t keep_last;    /* older steps go once a newer one is durable; by default none go */
  int64_t keep_every;   /* each multiple is due, and stays for good */
  int64_t background;   /* saves are tess_save_begin's */
  const tess_save_options *save; /* copied; its strings and hints must outlive the manager */
  /* Called on every rank before a file is restored, to refuse one of another job. It may make
   * collective calls. TESS_ERROR_DAMAGED skips the file, and any other failure ends the call. */
  tess_status (*accept)(tess_file *file, void *argument);
  void *accept_argument;
} tess_manager_options;

/* Collective. Makes the folder if need be, restores the newest step that verifies, and gives its
 * number, or 0 for a folder that has never had one. Damaged steps are reported on standard error
 * and renamed *.damaged. If no step loads, it fails and changes nothing in the folder. Otherwise it
 * takes the folder over from any earlier job, clears unfinished files, and tries a small save.
 * The manager keeps the state alive. Its saves are apart from any that you make of that state. */
TESS_API tess_manager *tess_manager_open(tess_state *state, const char *folder, int64_t *step,
                                         const tess_manager_options *options);

/* Collective; call it after each step. Carries a background save forward, and sets `due` alike on
 * every rank. */
TESS_API tess_status tess_manager_poll(tess_manager *manager, int64_t step, bool *due);

/* Collective. Saves the state as that step, unless it is the step last saved or resumed, and then
 * removes the steps that are no longer kept. Once a newer job has taken the folder it fails, and
 * leaves every checkpoint as it is. */
TESS_API tess_status tess_manager_save(tess_manager *manager, int64_t step);

/* Collective. Finishes a background save, which releasing the manager would abandon. */
TESS_API tess_status tess_manager_wait(tess_manager *manager);

/* Local. The newest step that is durable, or 0; -1 for NULL. */
TESS_API int64_t tess_manager_durable_step(const tess_manager *manager);

/* The exit status of a job that stopped early after a good checkpoint, and can be run again. */
enum { TESS_EXIT_PREEMPTED = 75 };

/* Local. From now on SIGUSR1, SIGTERM and the first SIGINT ask for a stop, and do not end the
 * process. It needs no context: call it first, so that a signal during start-up is not fatal. */
TESS_API void tess_catch_stop_signals(void);

/* Watches for those signals and for a deadline. */
typedef struct tess_preemption tess_preemption;

typedef struct tess_preemption_options {
  size_t size;
  double time_limit; /* seconds from now; by default until SLURM_JOB_END_TIME, or for ever */
  double margin;     /* seconds to leave unused; 10 */
} tess_preemption_options;

/* Collective. */
TESS_API tess_preemption *tess_preemption_create(tess_context *ctx,
                                                 const tess_preemption_options *options);

/* Collective; call it after each step. Sets `reason` alike on every rank: to NULL, or to why the
 * job should save and stop now. That is once any rank has caught a signal, or when the time left is
 * less than the margin, the longest time between polls, and twice the longest save of a manager.
 * The words last until the next poll. */
TESS_API tess_status tess_preemption_poll(tess_preemption *preemption, const char **reason);

#endif
