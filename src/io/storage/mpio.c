/* HDF5 opens a file that is already laid out and has its blocks reserved, and writes only arrays.
 * So both engines give the same bytes, and a full disk is found before HDF5 can meet it. */
#include "io/storage/mpio.h"

#include <fcntl.h>

#include "io/schedule/writing.h"
#include "io/storage/disk.h"
#include "io/storage/hdf5_calls.h"

struct tess_mpio {
  hid_t file;
  hid_t collective;
  tess_status status;
  char *message;
};

static tess_status prepare(const tess_temporary_file *temporary, const tess_file_layout *layout) {
  TESS_TRY(tess_disk_reserve(temporary->descriptor, layout->file_bytes));
  TESS_TRY(tess_disk_write(temporary->descriptor, layout->head, layout->head_bytes, 0));
  return fsync(temporary->descriptor) == 0 ? TESS_OK : tess_fail_errno("fsync failed");
}

tess_status tess_mpio_open(tess_comm *comm, const tess_temporary_file *temporary,
                           const tess_file_layout *layout, const tess_save_options *options,
                           tess_mpio **opened) {
  TESS_TRY(tess_comm_agree(comm, comm->rank == 0 ? prepare(temporary, layout) : TESS_OK));
  TESS_HDF5_QUIET;
  TESS_AUTO_HID access = tess_hdf5_access();
  MPI_Info hints = tess_temporary_file_hints(options);
  H5Pset_fapl_mpio(access, tess_mpi_communicator(comm), hints);
  MPI_Info_free(&hints);
  H5Pset_sieve_buf_size(access, 0);
  const hid_t file = H5Fopen(temporary->partial, H5F_ACC_RDWR, access);
  /* A file that only some ranks opened stays open, since closing it is collective. */
  if (tess_comm_agree(comm, tess_hdf5_check(file, "open it through MPI-IO")) != TESS_OK) {
    return tess_temporary_file_blame_colon(temporary);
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

static tess_status select_round(const tess_schedule *schedule, const tess_schedule_round *round,
                                hid_t space, hsize_t *count) {
  H5Sselect_none(space);
  for (int64_t i = round->first_request; i < round[1].first_request; i++) {
    const tess_request *request = &schedule->staged.items[i];
    const tess_flat_range range = tess_run_range(request->entry, request->run);
    TESS_TRY(tess_hdf5_select(space, request->entry, range));
    *count += range.count;
  }
  return TESS_OK;
}

void tess_mpio_write(tess_mpio *mpio, const tess_schedule *schedule, int64_t index) {
  TESS_HDF5_QUIET;
  const tess_schedule_round *round = &schedule->rounds[index];
  const tess_entry *entry = schedule->sources[round->source].entry;
  TESS_AUTO_HID type = tess_hdf5_type(entry);
  TESS_AUTO_HID in_file = tess_hdf5_space(entry);
  TESS_AUTO_HID dataset = H5Dopen2(mpio->file, entry->name, H5P_DEFAULT);
  keep_failure(mpio, tess_hdf5_check(dataset, "open a dataset"));
  hsize_t count = 0;
  keep_failure(mpio, select_round(schedule, round, in_file, &count));
  const tess_request *first = count > 0 ? &schedule->staged.items[round->first_request] : NULL;
  const tess_kernels *kernels = schedule->ctx->device->host_kernels;
  TESS_AUTO_FREE char *converted = NULL;
  if (first) keep_failure(mpio, tess_request_convert(first, (int64_t)count, kernels, &converted));
  int64_t failed = mpio->status != TESS_OK;
  tess_comm_all_reduce(schedule->ctx->comm, &failed, 1, TESS_MAX);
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

tess_status tess_mpio_confirm(const tess_temporary_file *temporary, const tess_schedule *schedule,
                              const uint64_t *checks) {
  TESS_AUTO_CLOSE const int descriptor = open(temporary->partial, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return tess_fail_errno("cannot read the new file back");
  TESS_AUTO_FREE char *scratch = TESS_NEW(char, TESS_CHUNK_BYTES);
  for (int64_t i = 0; i < schedule->staged.count; i++) {
    const tess_entry *entry = schedule->staged.items[i].entry;
    const tess_run run = schedule->staged.items[i].run;
    for (int64_t chunk = run.chunk; chunk < run.chunk + run.chunk_count; chunk++) {
      const int64_t bytes = tess_run_bytes(entry, (tess_run){chunk, 1});
      const int64_t offset = entry->offset + chunk * TESS_CHUNK_BYTES;
      TESS_TRY(tess_disk_read(descriptor, scratch, bytes, offset));
      if (tess_checksum(scratch, bytes) == checks[entry->first_chunk + chunk]) continue;
      return tess_fail(TESS_ERROR_IO, "MPI-IO lost part of \"%s\"; the direct engine avoids it",
                       entry->name);
    }
  }
  return TESS_OK;
}
