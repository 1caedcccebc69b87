#!/usr/bin/env bash
# launch.sh RANKS TRANSPORT COMMAND...: runs the ranks of a GPU test, or exits 77 without a GPU.
# Where NCCL is asked of more ranks than there are GPUs, each rank poses as a host of its own, and
# NCCL's network transport joins them over loopback.
set -euo pipefail
ranks=$1
export TESSERA_TRANSPORT=$2
shift 2

if [[ $TESSERA_DEVICE == cuda ]]; then
  gpus=${TESSERA_GPU_COUNT:-$("$TESSERA_TEST_BIN/gpu_count")}
  if ((gpus == 0)); then
    echo "skipped: there is no GPU"
    exit 77
  elif [[ $TESSERA_TRANSPORT == nccl ]] && ((gpus < ranks)); then
    echo "$ranks ranks on $gpus GPU(s): NCCL runs over loopback sockets"
    export NCCL_NET=Socket NCCL_SOCKET_IFNAME=lo NCCL_MNNVL_ENABLE=0 NCCL_NVLS_ENABLE=0
    export NCCL_DEBUG=${NCCL_DEBUG:-WARN}
    # shellcheck disable=SC2016 # each rank expands it
    set -- sh -c 'NCCL_HOSTID=rank-${OMPI_COMM_WORLD_RANK:-$PMI_RANK} exec "$@"' sh "$@"
  fi
fi
exec "$TESSERA_MPIEXEC" -n "$ranks" "$@"
