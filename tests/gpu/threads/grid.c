/* The scheduler of a grid's threads, its shared memory, and the limits of a launch. */
#include "gpu/threads/grid.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/runtime/emulator.h"
#include "gpu/threads/fiber.h"

/* The limits of compute capabilities 8.0 and 9.0, without opting in to more shared memory. */
enum {
  WARP = 32,
  MOST_THREADS = 1024,
  MOST_THREADS_DEEP = 64,
  MOST_BLOCKS_HIGH_OR_DEEP = 65535,
  MOST_SHARED_BYTES = 48 << 10,
  MOST_PARAMETER_BYTES = 32764
};

/* All bits set is a NaN in every float. The fence past a block's share must stay that way. */
enum { GARBAGE = 0xFF, FENCE_BYTES = 4096 };

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;
_Alignas(16) unsigned char tess_shared_bytes[MOST_SHARED_BYTES + FENCE_BYTES];

typedef struct queued_grid {
  cudaLaunchConfig_t config;
  tess_grid_kernel kernel;
  int direction; /* 1 or -1 */
  bool drops_barriers;
  _Alignas(16) unsigned char parameter[MOST_PARAMETER_BYTES];
} queued_grid;

typedef enum stop_kind { AT_END, AT_BARRIER, AT_SHUFFLE } stop_kind;

typedef struct stop {
  stop_kind kind;
  tess_grid_site site;
} stop;

typedef struct thread {
  tess_fiber fiber;
  uint3 index;
  stop stop;
} thread;

/* One grid runs at a time. In a round, each lane of one warp runs to its next stop. */
static pthread_mutex_t running = PTHREAD_MUTEX_INITIALIZER;
static const queued_grid *grid;
static thread threads[MOST_THREADS];
static tess_fiber scheduler;
static thread *current, *last_of_round;
static unsigned rounds;
static uint64_t shuffled[2]
                        [WARP]; /* a lane writes the next round's before others read this one's */

static void resume(tess_fiber *from, thread *next) {
  current = next;
  threadIdx = next->index;
  tess_fiber_switch(from, &next->fiber);
}

static void stop_at(stop_kind kind, tess_grid_site site) {
  current->stop = (stop){kind, site};
  if (current == last_of_round) {
    tess_fiber_switch(&current->fiber, &scheduler);
  } else {
    resume(&current->fiber, current + grid->direction);
  }
}

static void run_thread(void) {
  for (;;) {
    grid->kernel.call(grid->kernel.function, grid->parameter);
    stop_at(AT_END, (tess_grid_site){"its kernel", 0});
  }
}

void tess_grid_barrier(tess_grid_site site) {
  if (!grid->drops_barriers) stop_at(AT_BARRIER, site);
}

uint64_t tess_grid_shuffle(unsigned mask, uint64_t bits, int flip, tess_grid_site site) {
  if (mask != UINT32_MAX || flip < 0 || flip >= WARP) {
    tess_emulator_refuse("the shuffle at %s:%d is not one of a whole warp", site.file, site.line);
  }
  const ptrdiff_t lane = (current - threads) % WARP;
  uint64_t *slots = shuffled[rounds % 2];
  slots[lane] = bits;
  stop_at(AT_SHUFFLE, site);
  return slots[lane ^ flip];
}

static void require_same_stop(const thread *a, const thread *b) {
  if (a->stop.kind == b->stop.kind && a->stop.site.line == b->stop.site.line) return;
  static const char *const names[] = {"the end of", "the barrier at", "the shuffle at"};
  tess_emulator_refuse("threads diverge in block %u: %td is at %s %s:%d, and %td at %s %s:%d",
                       blockIdx.x, a - threads, names[a->stop.kind], a->stop.site.file,
                       a->stop.site.line, b - threads, names[b->stop.kind], b->stop.site.file,
                       b->stop.site.line);
}

/* The `step`th of `count` things, in the grid's direction. */
static unsigned in_order(unsigned step, unsigned count) {
  return grid->direction > 0 ? step : count - 1 - step;
}

/* Runs a warp to its next barrier or its end. */
static void run_warp(thread *lanes, unsigned count) {
  do {
    rounds++;
    last_of_round = &lanes[in_order(count - 1, count)];
    resume(&scheduler, &lanes[in_order(0, count)]);
    for (unsigned lane = 1; lane < count; lane++) require_same_stop(lanes, &lanes[lane]);
    if (lanes->stop.kind == AT_SHUFFLE && count < WARP) {
      tess_emulator_refuse("a warp of %u threads shuffles at %s:%d", count, lanes->stop.site.file,
                           lanes->stop.site.line);
    }
  } while (lanes->stop.kind == AT_SHUFFLE);
}

static void run_block(unsigned count) {
  const unsigned warps = (count + WARP - 1) / WARP;
  memset(tess_shared_bytes, GARBAGE, grid->config.dynamicSmemBytes);
  do {
    for (unsigned step = 0; step < warps; step++) {
      const unsigned first = in_order(step, warps) * WARP;
      run_warp(&threads[first], count - first < WARP ? count - first : WARP);
    }
    for (unsigned first = WARP; first < count; first += WARP) {
      require_same_stop(threads, &threads[first]);
    }
  } while (threads->stop.kind == AT_BARRIER);
}

static unsigned prepare_threads(void) {
  unsigned count = 0;
  for (unsigned z = 0; z < blockDim.z; z++) {
    for (unsigned y = 0; y < blockDim.y; y++) {
      for (unsigned x = 0; x < blockDim.x; x++, count++) {
        if (!threads[count].fiber.stack) threads[count].fiber = tess_fiber_create(run_thread);
        threads[count].index = (uint3){x, y, z};
      }
    }
  }
  return count;
}

static void run_grid(void *closure) {
  pthread_mutex_lock(&running);
  grid = closure;
  gridDim = grid->config.gridDim;
  blockDim = grid->config.blockDim;
  const unsigned count = prepare_threads();
  unsigned char *fence = tess_shared_bytes + grid->config.dynamicSmemBytes;
  memset(fence, GARBAGE, FENCE_BYTES);
  for (unsigned z = 0; z < gridDim.z; z++) {
    for (unsigned y = 0; y < gridDim.y; y++) {
      for (unsigned x = 0; x < gridDim.x; x++) {
        blockIdx = (uint3){in_order(x, gridDim.x), in_order(y, gridDim.y), in_order(z, gridDim.z)};
        run_block(count);
      }
    }
  }
  if (fence[0] != GARBAGE || memcmp(fence, fence + 1, FENCE_BYTES - 1) != 0) {
    tess_emulator_refuse("a kernel wrote past its %zu bytes of shared memory",
                         grid->config.dynamicSmemBytes);
  }
  pthread_mutex_unlock(&running);
}

static bool within(dim3 size, dim3 most) {
  return size.x >= 1 && size.y >= 1 && size.z >= 1 && size.x <= most.x && size.y <= most.y &&
         size.z <= most.z;
}

static cudaError_t check_limits(const cudaLaunchConfig_t *config, size_t parameter_bytes) {
  const dim3 block = config->blockDim;
  const dim3 most_blocks = {INT32_MAX, MOST_BLOCKS_HIGH_OR_DEEP, MOST_BLOCKS_HIGH_OR_DEEP};
  if (!within(config->gridDim, most_blocks) ||
      !within(block, (dim3){MOST_THREADS, MOST_THREADS, MOST_THREADS_DEEP}) ||
      block.x * block.y * block.z > MOST_THREADS) {
    return cudaErrorInvalidConfiguration;
  }
  if (config->dynamicSmemBytes > MOST_SHARED_BYTES || parameter_bytes > MOST_PARAMETER_BYTES) {
    return cudaErrorInvalidValue;
  }
  return config->numAttrs == 0 ? cudaSuccess : cudaErrorNotSupported;
}

static int chosen_direction(void) {
  const char *order = getenv("TESSERA_EMULATED_THREADS");
  if (!order || strcmp(order, "forwards") == 0) return 1;
  if (strcmp(order, "backwards") == 0) return -1;
  tess_emulator_refuse("TESSERA_EMULATED_THREADS is neither forwards nor backwards");
}

cudaError_t tess_grid_launch(const cudaLaunchConfig_t *config, const tess_grid_kernel *kernel) {
  const cudaError_t error = check_limits(config, kernel->parameter_bytes);
  if (error != cudaSuccess) {
    tess_emulator_set_error(error);
    return error;
  }
  queued_grid queued;
  queued.config = *config;
  queued.kernel = *kernel;
  queued.direction = chosen_direction();
  queued.drops_barriers = tess_emulator_injects("no-barriers");
  memcpy(queued.parameter, kernel->parameter, kernel->parameter_bytes);
  return tess_emulator_launch(config->stream, "a kernel", run_grid, &queued,
                              offsetof(queued_grid, parameter) + kernel->parameter_bytes);
}
