#!/usr/bin/env bash
# fails_with.sh PATTERN COMMAND...: passes if the command fails, with a line that fits the pattern.
pattern=$1
shift
output=$("$@" 2>&1)
status=$?
printf '%s\n' "$output"
if ((status == 77)); then
  exit 77
elif ((status == 0)) || ! grep -Eq -- "$pattern" <<<"$output"; then
  echo "expected a failure that says '$pattern', but got the above and status $status"
  exit 1
fi
