#!/usr/bin/env bash
# Shows that the default model learns a text, and that the ranks are no part of the result.
#   scripts/converge.sh TEXT_FILE [LOSS]
# Runs of 30 steps on 1, 2 and 3 ranks, dp and fsdp, whole and interrupted, must agree to 1e-3, and
# over the last 50 of 1,000 steps the mean loss must be below LOSS (2.3, for Tiny Shakespeare).
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

(($# == 1 || $# == 2)) || die "usage: $0 TEXT_FILE [LOSS]"
text=$1
target=${2:-2.3}
build_programs
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# train NAME RANKS PARALLEL STEPS: carries on the run of that name.
train() {
  mpiexec -n "$2" "$build/bin/tessera-gpt" --data "$text" --parallel "$3" --steps "$4" --sample 0 \
    --checkpoint-dir "$folder/$1" --metrics "$folder/$1.jsonl" >/dev/null
}

for ranks in 1 2 3; do
  for parallel in dp fsdp; do
    say "30 steps, $parallel on $ranks"
    train "$parallel-on-$ranks" "$ranks" "$parallel" 30
  done
done
say "30 steps, interrupted twice"
train interrupted 2 dp 10
train interrupted 3 fsdp 20
train interrupted 1 dp 30
say "1,000 steps, dp on 2"
train long 2 dp 1000

python3 - "$folder" "$target" <<'END'
import json, pathlib, statistics, sys

runs = {
    path.stem: [json.loads(line)["loss"] for line in path.read_text().splitlines()]
    for path in sorted(pathlib.Path(sys.argv[1]).glob("*.jsonl"))
}
target = float(sys.argv[2])
spread = max(max(losses) - min(losses) for losses in zip(*runs.values()))
final = statistics.mean(runs["long"][-50:])
first = next((step for step, loss in enumerate(runs["long"], 1) if loss < target), None)
print(f"{len(runs)} runs differ by at most {spread:.1e} over their first 30 steps")
print(f"mean loss of steps 951 to 1000: {final:.3f}; first step below {target}: {first}")
sys.exit(not (min(map(len, runs.values())) == 30 and spread < 1e-3 and final < target))
END
