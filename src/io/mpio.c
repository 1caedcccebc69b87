/* HDF5 opens a file that is already laid out and has its blocks reserved, and writes only arrays.
 * So both engines give the same bytes, and a full disk is found before HDF5 can meet it. */
#include "io/mpio.h"

#include <fcntl.h>

#include "io/disk.h"
#include "io/hdf5_calls.h"
#include "io/writing.h"

struct tess_mpio {
  hid_t file;
  hid_t collective;
  tess_status status;
  char *message;
};

static tess_status prepare(const tess_draft *draft, const tess_outline *outline) {
  TESS_TRY(tess_disk_reserve(draft->descriptor, outline->file_bytes));
  TESS_TRY(tess_disk_write(draft->descriptor, outline->head, outline->head_bytes, 0));
  return fsync(draft->descriptor) == 0 ? TESS_OK : tess_fail_errno("fsync failed");
}

tess_status tess_mpio_open(tess_comm *comm, const tess_draft *draft, const tess_outline *outline,
                           const tess_save_options *options, tess_mpio **opened) {
  TESS_TRY(tess_comm_agree(comm, comm->rank == 0 ? prepare(draft, outline) : TESS_OK));
  TESS_HDF5_QUIET;
  TESS_AUTO_HID access = tess_hdf5_access();
  MPI_Info hints = tess_draft_hints(options);
  H5Pset_fapl_mpio(access, comm->world, hints);
  MPI_Info_free(&hints);
  H5Pset_sieve_buf_size(access, 0);
  const hid_t file = H5Fopen(draft->partial, H5F_ACC_RDWR, access);
  /* A file that only some ranks opened stays open, since closing it is collective. */
  if (tess_comm_agree(comm, tess_hdf5_check(file, "open it through MPI-IO")) != TESS_OK) {
    return tess_draft_blame_colon(draft);
  }
  *opened = TESS_NEW(tess_mpio, 1);
  **opened = (tess_mpio){.file = file, .collective = H5Pcreate(H5P_DATASET_XFER)};
  H5Pset_dxpl_mpio((*opened)->collective, H5FD_MPIO_COLLECTIVE);
  return TESS_OK;
}

static void keep_failure(tess_mpio *mpio, tess_status status) {
  if (status == TESS_OK || mpio->status != TESS_OK) return;
  mpio->status = status;
  mpio->message = tess_format("%s", tess_last_error());
}

static tess_status select_round(const tess_transfer *transfer, const tess_round *round, hid_t space,
                                hsize_t *count) {
  H5Sselect_none(space);
  for (int64_t i = round->first_portion; i < round[1].first_portion; i++) {
    const tess_portion *portion = &transfer->staged.items[i];
    const tess_stretch stretch = tess_run_stretch(portion->entry, portion->run);
    TESS_TRY(tess_hdf5_select(space, portion->entry, stretch));
    *count += stretch.count;
  }
  return TESS_OK;
}

void tess_mpio_write(tess_mpio *mpio, const tess_transfer *transfer, int64_t index) {
  TESS_HDF5_QUIET;
  const tess_round *round = &transfer->rounds[index];
  const tess_entry *entry = transfer->parcels[round->parcel].entry;
  TESS_AUTO_HID type = tess_hdf5_type(entry);
  TESS_AUTO_HID in_file = tess_hdf5_space(entry);
  TESS_AUTO_HID dataset = H5Dopen2(mpio->file, entry->name, H5P_DEFAULT);
  keep_failure(mpio, tess_hdf5_check(dataset, "open a dataset"));
  hsize_t count = 0;
  keep_failure(mpio, select_round(transfer, round, in_file, &count));
  const tess_portion *first = count > 0 ? &transfer->staged.items[round->first_portion] : NULL;
  const tess_kernels *kernels = transfer->ctx->device->host_kernels;
  TESS_AUTO_FREE char *converted = NULL;
  if (first) keep_failure(mpio, tess_portion_convert(first, (int64_t)count, kernels, &converted));
  int64_t failed = mpio->status != TESS_OK;
  tess_comm_all_reduce(transfer->ctx->comm, &failed, 1, TESS_MAX);
  if (failed) return;

  const hsize_t extent = count > 0 ? count : 1;
  TESS_AUTO_HID in_memory = H5Screate_simple(1, &extent, NULL);
  if (count == 0) H5Sselect_none(in_memory);
  const void *data = first ? (const void *)(converted ? converted : first->data) : &extent;
  const herr_t result = H5Dwrite(dataset, type, in_memory, in_file, mpio->collective, data);
  keep_failure(mpio, tess_hdf5_check(result, "write through MPI-IO"));
}

tess_status tess_mpio_close(tess_mpio *mpio) {
  TESS_HDF5_QUIET;
  H5Pclose(mpio->collective);
  keep_failure(mpio, tess_hdf5_check(H5Fclose(mpio->file), "close it"));
  const tess_status status = mpio->status;
  if (status != TESS_OK) tess_fail(status, "%s", mpio->message);
  free(mpio->message);
  free(mpio);
  return status;
}

tess_status tess_mpio_confirm(const tess_draft *draft, const tess_transfer *transfer,
                              const uint64_t *checks) {
  TESS_AUTO_CLOSE const int descriptor = open(draft->partial, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return tess_fail_errno("cannot read the new file back");
  TESS_AUTO_FREE char *scratch = TESS_NEW(char, TESS_TILE_BYTES);
  for (int64_t i = 0; i < transfer->staged.count; i++) {
    const tess_entry *entry = transfer->staged.items[i].entry;
    const tess_run run = transfer->staged.items[i].run;
    for (int64_t tile = run.tile; tile < run.tile + run.tile_count; tile++) {
      const int64_t bytes = tess_run_bytes(entry, (tess_run){tile, 1});
      const int64_t offset = entry->offset + tile * TESS_TILE_BYTES;
      TESS_TRY(tess_disk_read(descriptor, scratch, bytes, offset));
      if (tess_check_word(scratch, bytes) == checks[entry->first_tile + tile]) continue;
      return tess_fail(TESS_ERROR_IO, "MPI-IO lost part of \"%s\"; the direct engine avoids it",
                       entry->name);
    }
  }
  return TESS_OK;
}
