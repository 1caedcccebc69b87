/* One rank's device: its queues, events and buffers. */
#include "device/device.h"

#include <inttypes.h>
#include <string.h>

#include "core/status.h"
#include "device/segments.h"

/* Past this much pinned memory in the queue's hands, the host waits rather than pin more. */
enum { MOST_RETIRED_BYTES = 64 << 20, POISON = 0xff };

typedef struct tess_retired_block {
  tess_pool_block *block;
  tess_event *event;
} tess_retired_block;

tess_event *tess_device_record(tess_device *device, tess_queue *queue) {
  return device->backend ? device->backend->record(device->backend, queue) : NULL;
}

void tess_device_follow(tess_device *device, tess_queue *queue, tess_event *event) {
  if (!event) return;
  device->backend->follow(device->backend, queue, event);
  device->backend->discard(device->backend, event);
}

bool tess_device_reached(tess_device *device, tess_event **event) {
  if (!*event) return true;
  if (!device->backend->reached(device->backend, *event)) return false;
  device->backend->discard(device->backend, TESS_TAKE(*event));
  return true;
}

typedef struct awaited_event {
  tess_device *device;
  tess_event *event;
} awaited_event;

static bool is_reached(void *argument) {
  awaited_event *awaited = argument;
  return tess_device_reached(awaited->device, &awaited->event);
}

void tess_device_finish(tess_device *device) {
  if (!device->backend) return;
  awaited_event awaited = {device, tess_device_record(device, device->compute)};
  const tess_waiter *waiter = &device->settings.waiter;
  device->waits++;
  if (waiter->until) waiter->until(waiter->owner, is_reached, &awaited, "the GPU");
  while (!is_reached(&awaited)) continue;
}

/* Returns the pinned blocks that the queue has passed to their pool, and the bytes of the rest. */
static int64_t reclaim(tess_device *device) {
  int64_t kept = 0;
  int64_t bytes = 0;
  for (int64_t i = 0; i < device->retired.count; i++) {
    tess_retired_block retired = device->retired.items[i];
    if (kept == 0 && tess_device_reached(device, &retired.event)) {
      tess_pool_give(device->pools[TESS_SPACE_PINNED], retired.block);
    } else {
      device->retired.items[kept++] = retired;
      bytes += retired.block->bytes;
    }
  }
  device->retired.count = kept;
  return bytes;
}

void tess_device_reclaim(tess_device *device) {
  tess_device_finish(device);
  reclaim(device);
}

static tess_pool_block *take_block(tess_device *device, tess_space space, int64_t bytes) {
  tess_pool *pool = device->pools[space];
  tess_pool_block *block = tess_pool_take(pool, bytes, false);
  if (block) return block;
  if (space == TESS_SPACE_PINNED && reclaim(device) > MOST_RETIRED_BYTES) {
    tess_device_reclaim(device);
  }
  block = tess_pool_take(pool, bytes, true);
  if (block) return block;
  static const char *const names[] = {"device", "pinned host", "host"};
  return TESS_REFUSE(TESS_ERROR_MEMORY,
                     "out of %s memory: %" PRId64 " bytes were asked for, with %" PRId64 " in use",
                     names[device->backend ? space : TESS_SPACE_PAGEABLE], bytes, pool->live_bytes);
}

/* All ones are NaN in every float. */
static void poison(const tess_buffer *buffer) {
  tess_device *device = buffer->device;
  if (!device->settings.poisons) return;
  if (!device->backend || buffer->space == TESS_SPACE_PAGEABLE) {
    memset(buffer->data, POISON, (size_t)buffer->bytes);
    return;
  }
  const tess_generate fill = {.dtype = TESS_I64,
                              .shape = TESS_SHAPE((buffer->bytes + 7) / 8),
                              .result = buffer->data,
                              .value = -1};
  device->kernels->generate(device->compute, &fill);
}

static void mark_download(tess_buffer *buffer) {
  tess_backend *backend = buffer->device->backend;
  if (buffer->download) backend->discard(backend, TESS_TAKE(buffer->download));
  buffer->download = backend->record(backend, &backend->downloads);
}

void tess_buffer_begin_download(tess_buffer *target, tess_buffer *source, const void *data) {
  tess_device *device = source->device;
  tess_backend *backend = device->backend;
  tess_device_follow(device, &backend->downloads, tess_device_record(device, device->compute));
  backend->download(backend, target->data, data, target->bytes);
  mark_download(source);
  mark_download(target);
}

void tess_buffer_prepare_write(tess_buffer *buffer) {
  tess_device_follow(buffer->device, buffer->device->compute, TESS_TAKE(buffer->download));
  buffer->is_known_finite = false;
}

static void destroy_buffer(void *self) {
  tess_buffer *buffer = self;
  tess_device *device = buffer->device;
  tess_buffer_prepare_write(buffer);
  if (buffer->block) poison(buffer);
  if (buffer->block && buffer->space == TESS_SPACE_PINNED) {
    tess_event *event = tess_device_record(device, device->compute);
    *TESS_APPEND(device->retired) = (tess_retired_block){buffer->block, event};
  } else if (buffer->block) {
    tess_pool_give(device->pools[buffer->space], buffer->block);
  }
  free(buffer);
}

tess_buffer *tess_buffer_wrap(tess_device *device, tess_space space, void *data) {
  tess_buffer *buffer = TESS_NEW(tess_buffer, 1);
  buffer->handle = tess_handle_make(destroy_buffer);
  buffer->device = device;
  buffer->space = device->backend ? space : TESS_SPACE_DEVICE;
  buffer->data = data;
  return buffer;
}

tess_buffer *tess_buffer_try_create(tess_device *device, tess_space space, int64_t bytes) {
  TESS_AUTO(tess_buffer) buffer = tess_buffer_wrap(device, space, NULL);
  if (bytes == 0) return TESS_TAKE(buffer);
  buffer->block = take_block(device, buffer->space, bytes);
  if (!buffer->block) return NULL;
  buffer->data = buffer->block->data;
  buffer->bytes = bytes;
  if (!device->backend) poison(buffer); /* fresh pages are zero, which hides a missing write */
  return TESS_TAKE(buffer);
}

tess_buffer *tess_buffer_create(tess_device *device, tess_space space, int64_t bytes) {
  tess_buffer *buffer = tess_buffer_try_create(device, space, bytes);
  if (!buffer) tess_fatal(TESS_ERROR_MEMORY, "%s", tess_failure_message());
  return buffer;
}

static void *give_workspace(tess_queue *queue, int64_t bytes) {
  tess_device *device = queue->owner;
  if (!device->workspace || device->workspace->bytes < bytes) {
    tess_drop(TESS_TAKE(device->workspace));
    device->workspace = tess_buffer_create(device, TESS_SPACE_DEVICE, bytes);
  }
  return device->workspace->data;
}

static void trim_pool(tess_backend *backend) {
  const tess_device *device = backend->compute.owner;
  tess_pool_trim(device->pools[TESS_SPACE_DEVICE]);
}

tess_device *tess_device_open(const tess_device_settings *settings) {
  tess_device *device = TESS_NEW(tess_device, 1);
  tess_backend *backend = settings->backend;
  device->settings = *settings;
  device->backend = backend;
  device->name = backend ? backend->name : "cpu";
  device->host_kernels = tess_cpu_kernels(settings->level);
  device->kernels = backend ? backend->kernels : device->host_kernels;
  device->compute = backend ? &backend->compute : &device->host_queue;
  device->communication = backend ? &backend->communication : &device->host_queue;
  device->compute->workspace = give_workspace;
  device->compute->owner = device;
  if (backend) backend->trim_pool = trim_pool;
  for (tess_space space = 0; space < (backend ? TESS_SPACE_COUNT : 1); space++) {
    device->pools[space] = tess_pool_create(tess_segment_source_for(device, space));
  }
  return device;
}

void tess_device_release_workspace(tess_device *device) { tess_drop(TESS_TAKE(device->workspace)); }

void tess_device_trim(tess_device *device) {
  tess_device_release_workspace(device);
  tess_device_reclaim(device);
  for (tess_space space = 0; space < TESS_SPACE_COUNT; space++) {
    if (device->pools[space]) tess_pool_trim(device->pools[space]);
  }
}

void tess_device_close(tess_device *device) {
  if (!device) return;
  tess_device_trim(device);
  for (tess_space space = 0; space < TESS_SPACE_COUNT; space++)
    tess_pool_free(device->pools[space]);
  if (device->backend) device->backend->close(device->backend);
  free(device->retired.items);
  free(device);
}
