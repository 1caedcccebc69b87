#!/usr/bin/env bash
# Installs what is missing, builds everything and runs the tests.
#   scripts/test.sh [-DCMAKE_OPTION=VALUE...] [CTEST_OPTION...]
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

while [[ ${1:-} == -D?* ]]; do
  cmake_options+=("$1")
  [[ $1 != -DTESSERA_PYTHON=* ]] || export TESSERA_PYTHON=${1#*=}
  shift
done

prefer_ready_python
need_build_packages
need_test_packages
install_missing
configure
compile all
ctest --test-dir "$build" --parallel "$cores" --output-on-failure --no-tests=error "$@"
