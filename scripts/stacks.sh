#!/usr/bin/env bash
# Runs the tests on other compilers, MPIs and HDF5s, then passes checkpoints between those builds.
#   scripts/stacks.sh [STACK...] [-DCMAKE_OPTION=VALUE...] [CTEST_OPTION...]
# The stacks are gcc and clang on the system's libraries, and mpich and openmpi5 on conda-forge's
# newest, which need micromamba. All four by default. They are kept in build-stacks/.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

home=${TESSERA_STACKS:-$root/build-stacks}
declare -A conda_mpi=([mpich]=mpich [openmpi5]=openmpi)
known=(gcc clang mpich openmpi5)
stacks=()
while [[ $# != 0 && $1 != -* ]]; do
  [[ " ${known[*]} " == *" $1 "* ]] || die "there is no stack $1; there are: ${known[*]}"
  stacks+=("$1")
  shift
done
((${#stacks[@]} > 0)) || stacks=("${known[@]}")

create() {
  local mpi=${conda_mpi[$1]:-} prefix=$home/$1/env
  [[ -n $mpi && ! -d $prefix/conda-meta ]] || return 0
  has_program micromamba >/dev/null || die "the stack $1 needs micromamba"
  say "Making $prefix"
  micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
    "$mpi" "hdf5=*=mpi_${mpi}_*" cmake cmocka jansson glib libpng libzip openblas \
    pkg-config protobuf-c xxhash zlib h5py numpy python-xxhash
}

# on STACK COMMAND...: runs it as a cluster's user would after `module load`.
on() (
  export TESSERA_BUILD=$home/$1/build TESSERA_DEVICE=cpu CC=gcc CXX=g++
  [[ $1 != clang ]] || export CC=clang CXX=clang++
  if [[ -n ${conda_mpi[$1]:-} ]]; then
    export PATH=$home/$1/env/bin:$PATH CMAKE_PREFIX_PATH=$home/$1/env
    export OMPI_CC=$CC MPICH_CC=$CC OMPI_FC=gfortran MPICH_FC=gfortran
  fi
  "${@:2}"
)

# launch STACK RANKS PROGRAM ARGUMENT...
launch() { on "$1" mpiexec -n "$2" "$home/$1/build/bin/$3" "${@:4}" </dev/null >/dev/null; }

digest() { "$home/$1/build/bin/tessera" inspect --json "$2" | grep -o '"digest": *"[^"]*"'; }

# train STACK RANKS FOLDER STEPS
train() {
  launch "$1" "$2" tessera-gpt --data "$root/LICENSE" --layers 1 --width 192 --seq 16 --batch 5 \
    --sample 0 --parallel fsdp --checkpoint-dir "$3" --steps "$4" --metrics "$3.jsonl"
}

# hand_over READER FILE: it verifies the file, writes it again to the same digest, and trains on.
hand_over() {
  local folder theirs
  folder=$(mktemp -d "$scratch/XXXXXX") &&
    cp "$2" "$folder" &&
    launch "$1" 2 tessera verify "$2" &&
    launch "$1" 3 tessera convert "$2" "$folder.h5" &&
    theirs=$(digest "$1" "$2") && [[ $(digest "$1" "$folder.h5") == "$theirs" ]] &&
    train "$1" 3 "$folder" 3 &&
    [[ $(<"$folder.jsonl") =~ ^\{\"step\":\ ?3, ]]
}

summary=()
failed=0
# check WHAT COMMAND...
check() {
  local outcome=ok
  "${@:2}" || outcome=FAILED failed=1
  summary+=("$(printf '%-48s %s' "$1" "$outcome")")
  say "${summary[-1]}"
}

[[ " ${stacks[*]} " != *" clang "* ]] || need clang has_program clang
install_missing
for stack in "${stacks[@]}"; do
  create "$stack"
  check "the tests on $stack" on "$stack" "$root/scripts/test.sh" --all -DTESSERA_WERROR=ON \
    -DTESSERA_CUDA=OFF -DTESSERA_EMULATED_GPU=OFF "$@"
done

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for writer in "${stacks[@]}"; do
  for engine in direct mpio; do
    saved=$scratch/$writer-$engine
    TESSERA_IO_ENGINE=$engine check "$writer saves with $engine" train "$writer" 2 "$saved" 2
    for reader in "${stacks[@]}"; do
      [[ $reader != "$writer" ]] || continue
      check "  and $reader resumes from it" hand_over "$reader" "$saved/step-00000002.h5"
    done
  done
done
printf '%s\n' "" "${summary[@]}"
((failed == 0))
