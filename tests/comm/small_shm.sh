#!/usr/bin/env bash
# small_shm.sh COMMAND...: runs it over a /dev/shm of 8 MiB, or exits 77 where none can be mounted.
set -euo pipefail
isolate=(unshare --mount)
((EUID == 0)) || isolate+=(--map-root-user)
mount='mount -t tmpfs -o size=8m tmpfs /dev/shm'
if ! "${isolate[@]}" sh -c "$mount"; then
  echo "skipped: this user cannot mount a file system in a namespace"
  exit 77
fi
# Open MPI's own segments are made to fit, as they must be in any such container.
export OMPI_MCA_btl_vader_segment_size=2097152 OMPI_MCA_btl_sm_segment_size=2097152
TESSERA_TEST_SMALL_SHM=1 exec "${isolate[@]}" sh -c "$mount"' && exec "$@"' sh "$@"
