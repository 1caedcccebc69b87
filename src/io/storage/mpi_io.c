/* Creating a striped file through MPI-IO, and writing one through collective parallel HDF5.
 *
 * HDF5 opens a file that is already laid out and has its blocks reserved, and writes only arrays.
 * So both engines give the same bytes, and a full disk is found before HDF5 can meet it. */
#include "io/storage/mpi_io.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "comm/link/mpi_link.h"
#include "io/storage/hdf5_calls.h"
#include "io/storage/posix.h"

static void set_number(MPI_Info hints, const char *key, int64_t value) {
  TESS_AUTO_FREE char *text = tess_format("%" PRId64, value);
  if (value > 0) TESS_MPI(MPI_Info_set(hints, key, text));
}

/* Open MPI 4 knows striping by names of its own, and others by the standard's. */
static MPI_Info hints_of(const tess_save_options *options) {
  MPI_Info hints;
  TESS_MPI(MPI_Info_create(&hints));
  set_number(hints, "striping_factor", options->stripe_count);
  set_number(hints, "stripe_width", options->stripe_count);
  set_number(hints, "striping_unit", options->stripe_bytes);
  set_number(hints, "stripe_size", options->stripe_bytes);
  for (const char *const *pair = options->hints; pair && pair[0]; pair += 2) {
    TESS_MPI(MPI_Info_set(hints, pair[0], pair[1]));
  }
  return hints;
}

/* For a failure to open the file, whose message is the thread's. */
static tess_status blame_colon(const tess_temporary_file *temporary) {
  if (!strchr(temporary->path, ':')) return tess_last_status();
  return tess_fail(
      tess_last_status(),
      "%s; the path %s has a colon, and ROMIO takes all before a colon for the name of "
      "a file system: rename it, or use the direct engine without striping or hints",
      tess_last_error(), temporary->path);
}

/* Striping is fixed when a file is made, and MPI-IO is the portable way to ask for it. Open MPI's
 * Lustre driver creates the file and then opens it with the caller's mode, so MPI_MODE_EXCL would
 * always fail there. The name is random, and is looked for first instead. */
static tess_status make_striped(tess_temporary_file *temporary, const tess_save_options *options) {
  struct stat other;
  if (lstat(temporary->partial, &other) == 0) errno = EEXIST;
  if (errno != ENOENT) return tess_fail_errno("cannot create a file in its folder");
  temporary->owned = true; /* an open that fails may have created it */
  MPI_Info hints = hints_of(options);
  MPI_File file;
  const int mode = MPI_MODE_CREATE | MPI_MODE_WRONLY;
  int code = MPI_File_open(MPI_COMM_SELF, temporary->partial, mode, hints, &file);
  MPI_Info_free(&hints);
  if (code == MPI_SUCCESS) code = MPI_File_close(&file);
  if (code == MPI_SUCCESS) return TESS_OK;
  char message[MPI_MAX_ERROR_STRING];
  int length;
  MPI_Error_string(code, message, &length);
  tess_fail(TESS_ERROR_IO, "cannot create a striped file in its folder: %s", message);
  return blame_colon(temporary);
}

static tess_status create_striped(const tess_new_file *file, tess_storage **storage) {
  tess_temporary_file *temporary = TESS_NEW(tess_temporary_file, 1);
  *storage = &temporary->storage;
  return tess_posix_create(temporary, file, make_striped);
}

typedef struct collective_file {
  tess_temporary_file temporary;
  tess_new_file file;
  hid_t identifier, transfer;
  tess_status status; /* the first failure of a write, like `message` */
  char *message;
} collective_file;

static tess_status create_collective(const tess_new_file *file, tess_storage **storage) {
  collective_file *self = TESS_NEW(collective_file, 1);
  *storage = &self->temporary.storage;
  self->file = *file;
  self->file.writes = true;
  self->file.cache = TESS_CACHE_USE;
  return tess_posix_create(&self->temporary, &self->file,
                           tess_asks_for_striping(file->options) ? make_striped : tess_posix_make);
}

static tess_status prepare(const collective_file *self) {
  const int descriptor = self->temporary.descriptor;
  const tess_file_layout *layout = self->file.layout;
  TESS_TRY(tess_disk_reserve(descriptor, layout->file_bytes));
  TESS_TRY(tess_disk_write(descriptor, layout->head, layout->head_bytes, 0));
  return fsync(descriptor) == 0 ? TESS_OK : tess_fail_errno("fsync failed");
}

static tess_status begin_together(tess_storage *storage) {
  collective_file *self = (collective_file *)storage;
  tess_comm *comm = self->file.comm;
  TESS_TRY(tess_comm_agree(comm, comm->rank == 0 ? prepare(self) : TESS_OK));
  TESS_HDF5_QUIET;
  TESS_AUTO_HID access = tess_hdf5_access();
  MPI_Info hints = hints_of(self->file.options);
  H5Pset_fapl_mpio(access, tess_mpi_communicator(comm), hints);
  MPI_Info_free(&hints);
  H5Pset_sieve_buf_size(access, 0);
  self->identifier = H5Fopen(self->temporary.partial, H5F_ACC_RDWR, access);
  /* A file that only some ranks opened stays open, since closing it is collective. */
  if (tess_comm_agree(comm, tess_hdf5_check(self->identifier, "open it through MPI-IO")) !=
      TESS_OK) {
    return blame_colon(&self->temporary);
  }
  self->transfer = H5Pcreate(H5P_DATASET_XFER);
  H5Pset_dxpl_mpio(self->transfer, H5FD_MPIO_COLLECTIVE);
  return TESS_OK;
}

static void keep_failure(collective_file *self, tess_status status) {
  if (status == TESS_OK || self->status != TESS_OK) return;
  self->status = status;
  self->message = tess_format("%s", tess_last_error());
}

/* Selects the leading requests that one write can take, and gives their number. They are of the one
 * entry, rise in the file, and lie end to end in memory. */
static int64_t select_leading(collective_file *self, const tess_entry *entry, tess_requests left,
                              hid_t space, hsize_t *elements) {
  H5Sselect_none(space);
  int64_t taken = 0;
  for (; taken < left.count && left.items[taken].entry == entry; taken++) {
    const tess_request *request = &left.items[taken];
    if (request->data != left.items->data + *elements * tess_dtype_size(entry->dtype)) break;
    if (taken > 0 && request->run.chunk < request[-1].run.chunk) break;
    const tess_flat_range range = tess_run_range(entry, request->run);
    keep_failure(self, tess_hdf5_select(space, entry, range));
    *elements += range.count;
  }
  return taken;
}

/* One collective write to one dataset. Gives the number of requests that this rank is done with. */
static int64_t write_dataset(collective_file *self, const tess_entry *entry, tess_requests left) {
  TESS_AUTO_HID type = tess_hdf5_type(entry);
  TESS_AUTO_HID in_file = tess_hdf5_space(entry);
  TESS_AUTO_HID dataset = H5Dopen2(self->identifier, entry->name, H5P_DEFAULT);
  keep_failure(self, tess_hdf5_check(dataset, "open a dataset"));
  hsize_t count = 0;
  const int64_t taken = select_leading(self, entry, left, in_file, &count);
  int64_t failed = self->status != TESS_OK;
  tess_comm_all_reduce(self->file.comm, &failed, 1, TESS_MAX);
  if (failed) return left.count;

  const hsize_t extent = count > 0 ? count : 1;
  TESS_AUTO_HID in_memory = H5Screate_simple(1, &extent, NULL);
  if (count == 0) H5Sselect_none(in_memory);
  const void *data = taken > 0 ? (const void *)left.items->data : &extent;
  const herr_t result = H5Dwrite(dataset, type, in_memory, in_file, self->transfer, data);
  keep_failure(self, tess_hdf5_check(result, "write through MPI-IO"));
  return taken;
}

/* The ranks take the datasets in turn, each time the first that any of them has left. */
static void write_together(tess_storage *storage, tess_requests round) {
  collective_file *self = (collective_file *)storage;
  const tess_entry *entries = self->file.manifest->entries;
  TESS_HDF5_QUIET;
  for (;;) {
    int64_t next = round.count > 0 ? round.items->entry - entries : INT64_MAX;
    tess_comm_all_reduce(self->file.comm, &next, 1, TESS_MIN);
    if (next == INT64_MAX) return;
    const int64_t taken = write_dataset(self, &entries[next], round);
    if (taken > 0) round = (tess_requests){round.items + taken, round.count - taken};
  }
}

static tess_status close_together(collective_file *self) {
  TESS_HDF5_QUIET;
  H5Pclose(self->transfer);
  keep_failure(self, tess_hdf5_check(H5Fclose(self->identifier), "close it"));
  TESS_AUTO_FREE char *message = TESS_TAKE(self->message);
  return self->status == TESS_OK ? TESS_OK : tess_fail(self->status, "%s", message);
}

/* MPI-IO has been known to lose data without an error, so each rank reads its chunks back. */
static tess_status read_back(const collective_file *self, tess_requests all) {
  TESS_AUTO_CLOSE const int descriptor = open(self->temporary.partial, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return tess_fail_errno("cannot read the new file back");
  TESS_AUTO_FREE char *scratch = TESS_NEW(char, TESS_CHUNK_BYTES);
  for (int64_t i = 0; i < all.count; i++) {
    const tess_request *request = &all.items[i];
    const tess_entry *entry = request->entry;
    for (int64_t k = 0; k < request->run.chunk_count; k++) {
      const int64_t chunk = request->run.chunk + k;
      const int64_t bytes = tess_run_bytes(entry, (tess_run){chunk, 1});
      TESS_TRY(
          tess_disk_read(descriptor, scratch, bytes, entry->offset + chunk * TESS_CHUNK_BYTES));
      if (tess_checksum(scratch, bytes) == request->checksums[k]) continue;
      return tess_fail(TESS_ERROR_IO, "MPI-IO lost part of \"%s\"; the direct engine avoids it",
                       entry->name);
    }
  }
  return TESS_OK;
}

static tess_status end_together(tess_storage *storage, tess_requests all) {
  collective_file *self = (collective_file *)storage;
  TESS_TRY(tess_comm_agree(self->file.comm, close_together(self)));
  return tess_comm_agree(self->file.comm, read_back(self, all));
}

const tess_mpi_io *tess_mpi_io_of(const tess_comm *comm) {
  static const tess_mpi_io table = {
      .striped = {create_striped, tess_posix_write, tess_posix_flush, tess_posix_commit,
                  tess_posix_destroy},
      .collective = {create_collective, tess_posix_write, tess_posix_flush, tess_posix_commit,
                     tess_posix_destroy, begin_together, write_together, end_together},
      .key_bytes = MPI_MAX_INFO_KEY,
      .value_bytes = MPI_MAX_INFO_VAL};
  return tess_mpi_communicator(comm) == MPI_COMM_NULL ? NULL : &table;
}
