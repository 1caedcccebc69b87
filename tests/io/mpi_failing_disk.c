/* The part of the failing disk that stands in for a call of MPI's. */
#include <mpi.h>

#include "io/failing_disk.h"

__attribute__((visibility("default"))) int MPI_File_write_at_all(MPI_File fh, MPI_Offset offset,
                                                                 const void *buf, int count,
                                                                 MPI_Datatype datatype,
                                                                 MPI_Status *status) {
  const bool loses = count > 0 && disk_strikes(DISK_MPIO_WRITE);
  const int code = PMPI_File_write_at_all(fh, offset, buf, loses ? 0 : count, datatype, status);
  if (loses) MPI_Status_set_elements(status, datatype, count);
  return code;
}
