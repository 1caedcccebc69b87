#!/usr/bin/env bash
# Runs libFuzzer on each parser's target in tests/fuzz, under AddressSanitizer and UBSan.
#   scripts/fuzz.sh [SECONDS [TARGET...]] [-DCMAKE_OPTION=VALUE...]
# The target `python` is the readers in Python, under Atheris, which is installed from PyPI.
# Each target runs for SECONDS, which is 180 by default. The build is kept in build-fuzz/. Under its
# fuzz/TARGET/ are the log, any input that fails, and the corpus, from which the next run goes on.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

build=${TESSERA_BUILD:-$root/build-fuzz}
inputs=$root/tests/fuzz/inputs
export CC=${CC:-clang} CXX=${CXX:-clang++}
cmake_options=(-DTESSERA_FUZZ=ON -DTESSERA_SANITIZE=ON "-DCMAKE_C_FLAGS_RELEASE=-O1 -g1"
  -DTESSERA_CUDA=OFF -DTESSERA_EMULATED_GPU=OFF -DTESSERA_FORTRAN=OFF)
words=()
for word; do
  if [[ $word == -D?* ]]; then cmake_options+=("$word"); else words+=("$word"); fi
done
seconds=${words[0]:-180}
[[ $seconds =~ ^[1-9][0-9]{0,6}$ ]] ||
  die "usage: fuzz.sh [SECONDS [TARGET...]] [-DCMAKE_OPTION=VALUE...]"
known=("$inputs"/*)
known=("${known[@]##*/}" python)
targets=("${words[@]:1}")
((${#targets[@]} > 0)) || targets=("${known[@]}")
for target in "${targets[@]}"; do
  [[ " ${known[*]} " == *" $target "* ]] || die "there is no target $target; there are: ${known[*]}"
done

has_libfuzzer() {
  echo 'int LLVMFuzzerTestOneInput(void) { return 0; }' |
    "$CC" -fsanitize=fuzzer,address -x c - -o /dev/null
}

programs=()
for target in "${targets[@]}"; do [[ $target == python ]] || programs+=("fuzz_$target"); done
if ((${#programs[@]} > 0)); then
  need_build_packages
  need clang has_program "$CC"
  need libclang-rt-dev has_libfuzzer
  need llvm has_program llvm-symbolizer
  install_missing
  configure
  compile "${programs[@]}"
fi

# By default, this is the environment that .ci/run makes for PyTorch.
python=${TESSERA_TORCH_PYTHON:-$root/.venv/torch/bin/python3}
if [[ " ${targets[*]} " == *" python "* ]]; then
  pip=(-m pip install --quiet --disable-pip-version-check)
  if [[ -z ${TESSERA_TORCH_PYTHON:-} ]]; then
    need python3-venv
    install_missing
    [[ -x $python ]] || /usr/bin/python3 -m venv "$root/.venv/torch"
    "$python" "${pip[@]}" --requirement "$root/.ci/torch-requirements.txt"
  fi
  "$python" "${pip[@]}" --upgrade --target "$build/atheris" atheris==3.0.0
fi

# Most targets write a file for each input, which is several times as fast in memory.
scratch=$(mktemp -d -p "${TMPDIR:-/dev/shm}")
trap 'rm -rf "$scratch"' EXIT

# fuzz TARGET: prints its line. An input that takes over 30 seconds counts as a hang.
fuzz() {
  local folder=$build/fuzz/$1 outcome=ok runs edges
  local command=("$build/tests/bin/fuzz_$1") seeds=("$inputs/$1")
  if [[ $1 == python ]]; then
    command=(env "PYTHONPATH=$build/atheris" "$python" -B "$root/tests/fuzz/readers.py") seeds=()
  fi
  mkdir -p "$folder/corpus"
  "${command[@]}" -max_total_time="$seconds" -timeout=30 -artifact_prefix="$folder/" \
    "$folder/corpus" "${seeds[@]}" &>"$folder/log" || outcome="FAILED: see $folder/log"
  read -r runs edges < <(awk '/^#[0-9]+.* cov: / { runs = substr($1, 2); edges = $4 }
    END { print runs + 0, edges + 0 }' "$folder/log")
  printf '%-20s %10d runs %6d edges covered  %s\n' "$1" "$runs" "$edges" "$outcome"
  [[ $outcome == ok ]]
}

say "Fuzzing each target for $seconds s, $cores at a time"
export -f fuzz
export root python build inputs seconds TMPDIR=$scratch TESSERA_THREADS=1 UBSAN_OPTIONS=print_stacktrace=1
printf 'fuzz %q\n' "${targets[@]}" | xargs -d '\n' -n 1 -P "$cores" bash -c ||
  die "a target has failed; its log names the input, and running its program on that file repeats it"
