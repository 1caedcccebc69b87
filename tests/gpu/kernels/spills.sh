#!/usr/bin/env bash
# spills.sh OBJECT...: no kernel in these nvcc objects spills registers, by what ptxas said of them.
set -euo pipefail
reports=()
for object; do
  [[ $object != *.cu.o ]] || reports+=("$object.ptxas")
done
awk '
  /Compiling entry function/ { kernels++; kernel = $7 " for " $9 }
  /bytes spill stores/ { reports++ }
  /[ ,][1-9][0-9]* bytes spill/ { print kernel ":" $0; spilling++ }
  END {
    print kernels + 0 " kernels were compiled, and " spilling + 0 " spill"
    exit kernels == 0 || reports < kernels || spilling > 0
  }' "${reports[@]}" </dev/null
