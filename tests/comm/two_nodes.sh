#!/usr/bin/env bash
# two_nodes.sh PROGRAM...: runs each on 4 ranks, dealt in turn to two nodes. A node is a network
# namespace with a host name of its own, and a virtual cable joins the two and nothing else.
# Exits 77 where they cannot be made.
set -euo pipefail
self=$(readlink -f "${BASH_SOURCE[0]}")
first=10.0.0.1 second=10.0.0.2

skip() {
  echo "skipped: $1"
  exit 77
}

on_second() { nsenter --target "$TESSERA_TEST_SECOND" --net --uts "$@"; }

# In place of ssh: HOST COMMAND...
if [[ ${1-} == "$second" ]]; then
  on_second sh -c "${*:2}"
  exit
fi

if [[ ${1-} != --inside ]]; then
  isolate=(unshare --net --uts)
  ((EUID == 0)) || isolate+=(--map-root-user)
  "$TESSERA_MPIEXEC" --version | grep -Eq 'Open ?(MPI|RTE)' || skip "it needs Open MPI's launcher"
  "${isolate[@]}" ip link add near type veth peer name far || skip "cannot make network namespaces"
  exec "${isolate[@]}" "$self" --inside "$@"
fi
shift

# The second node lasts as long as this script holds the other end of its input.
coproc unshare --net --uts sh -c 'hostname second && echo $$ && exec cat'
read -r TESSERA_TEST_SECOND <&"${COPROC[0]}"
export TESSERA_TEST_SECOND TESSERA_TEST_NODES=2
hostname first
ip link add near type veth peer name far netns "$TESSERA_TEST_SECOND"
# shellcheck disable=SC2016 # the inner shells expand it
configure='ip address add "$1/24" dev "$2" && ip link set "$2" up && ip link set lo up'
sh -c "$configure" sh $first near
on_second sh -c "$configure" sh $second far

export OMPI_MCA_plm_rsh_agent=$self PRTE_MCA_plm_ssh_agent=$self OMPI_MCA_btl=^openib,ofi,uct
for program; do
  "$TESSERA_MPIEXEC" -n 4 --host $first:2,$second:2 --map-by node "$program"
done
