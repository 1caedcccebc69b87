/* Channels read and verify their tiles, in place or into rounds that the executor shares out. */
#include "io/fill.h"

#include "io/file.h"

/* So that the disk works while the host hashes and moves. */
enum { READ_AHEAD_BYTES = 32 << 20 };

/* One list of portions: how many have been read, and how many asked of the disk. */
typedef struct cursor {
  const tess_portion *portions;
  int64_t count, read, expected;
  int64_t bytes_ahead;
} cursor;

typedef struct filling {
  tess_file *file;
  const tess_transfer *transfer;
  int64_t *damaged;
  tess_status status;
} filling;

static tess_status read_portion(const filling *fill, const tess_portion *portion) {
  const tess_entry *entry = portion->entry;
  const tess_dtype wanted = fill->transfer->parcels[portion->parcel].array->dtype;
  if (wanted == entry->dtype) {
    return tess_file_read_run(fill->file, entry, portion->run, portion->data, fill->damaged);
  }
  tess_device *device = fill->transfer->ctx->device;
  TESS_AUTO(tess_buffer)
  raw = tess_buffer_create(device, TESS_SPACE_PINNED, tess_run_bytes(entry, portion->run));
  TESS_TRY(tess_file_read_run(fill->file, entry, portion->run, raw->data, fill->damaged));
  const tess_convert convert = {.from = entry->dtype,
                                .to = wanted,
                                .shape = TESS_SHAPE(tess_run_stretch(entry, portion->run).count),
                                .result = portion->data,
                                .source = {raw->data, {1}}};
  device->host_kernels->convert(&device->host_queue, &convert);
  return TESS_OK;
}

/* After a failure a rank reads no more, but still takes part in every move. */
static void read_until(filling *fill, cursor *at, int64_t stop) {
  for (; at->read < stop && fill->status == TESS_OK; at->read++) {
    for (; at->expected < at->count && at->bytes_ahead < READ_AHEAD_BYTES; at->expected++) {
      const tess_portion *later = &at->portions[at->expected];
      tess_file_expect(fill->file, later->entry, later->run);
      at->bytes_ahead += tess_run_bytes(later->entry, later->run);
    }
    const tess_portion *portion = &at->portions[at->read];
    fill->status = read_portion(fill, portion);
    at->bytes_ahead -= tess_run_bytes(portion->entry, portion->run);
  }
}

static void end_round(tess_transfer *transfer, int64_t round) {
  tess_round_await(transfer, round);
  tess_round_close(transfer, round);
  /* A pinned buffer is free for the next round only once the device has read it. */
  tess_device_finish(transfer->ctx->device);
}

tess_status tess_fill(tess_file *file, tess_parcel *parcels, int64_t count, int64_t *damaged) {
  tess_context *ctx = file->handle.context;
  const tess_transfer_options options = {
      .channels = {ctx->rank_count, ctx->rank_count, TESS_LAYOUT_BALANCED},
      .restores = true,
      .staging_bytes = TESS_STAGING_BYTES};
  TESS_AUTO(tess_transfer) transfer = tess_transfer_create(ctx, parcels, count, &options);
  filling fill = {.file = file, .transfer = transfer, .damaged = damaged};
  cursor own = {.portions = transfer->own, .count = transfer->own_count};
  cursor staged = {.portions = transfer->staged, .count = transfer->staged_count};
  /* Kernels may still be using pinned arrays that are to be written in place. */
  tess_device_finish(ctx->device);

  int64_t ended = 0;
  for (int64_t round = 0; round < transfer->round_count; round++) {
    while (round - ended >= TESS_ROUNDS_AT_A_TIME ||
           !tess_transfer_fits(transfer, ended, round + 1)) {
      end_round(transfer, ended++);
    }
    tess_round_open(transfer, round);
    read_until(&fill, &staged, staged.read + transfer->rounds[round].portion_count);
    tess_round_begin(transfer, round);
    read_until(&fill, &own, tess_transfer_pace(transfer, round));
  }
  while (ended < transfer->round_count) end_round(transfer, ended++);
  read_until(&fill, &own, own.count);
  return fill.status;
}
