#!/usr/bin/env bash
# Builds a user's project that takes this checkout's HEAD in by FetchContent, and runs its job.
#   scripts/fetch_content.sh [-DCMAKE_OPTION=VALUE...]
# It compiles the whole library again, so it is not among the tests.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

need_build_packages
need git has_program git
install_missing

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cmake -S "$root/tests/install/outside" -B "$scratch" --log-level=WARNING "$@" \
  -DTESSERA_URL="file://$root" -DTESSERA_TAG="$(git -C "$root" rev-parse HEAD)" \
  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON
cmake --build "$scratch" --parallel "$cores" --target job
TESSERA_DEVICE=cpu mpiexec -n 3 "$scratch/job" "$scratch/tour.h5"

# The project names no build type.
grep -q -- '-O3 .*kernels/cpu/map\.c' "$scratch/compile_commands.json" ||
  die "Tessera's kernels were not optimised"
! grep -E -- '(-O3|-Wshadow|_GNU_SOURCE) .*/tour\.c' "$scratch/compile_commands.json" ||
  die "Tessera's flags reached the user's own code"
say "FetchContent works"
