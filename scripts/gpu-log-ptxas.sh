#!/usr/bin/env bash
# Runs an nvcc command, and moves what ptxas reports about each kernel to <object>.ptxas.
set -uo pipefail

for ((i = 1; i < $#; ++i)); do
  [ "${!i}" = -o ] && object=${*:i+1:1}
done
"$@" 2>"$object.ptxas"
status=$?
grep -v -E '^ptxas info|bytes stack frame' "$object.ptxas" >&2
exit $status
