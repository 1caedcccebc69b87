#!/bin/sh
# Runs an nvcc command, and keeps what `-Xptxas -v` says of each kernel's registers in OBJECT.ptxas
# instead of printing it. Warnings and errors are still printed.
previous=
for argument; do
  [ "$previous" = -o ] && report=$argument.ptxas
  previous=$argument
done
"$@" 2>"$report"
status=$?
grep -v -e '^ptxas info' -e 'bytes spill' "$report" >&2
exit $status
