#!/usr/bin/env bash
# Every check, with its output in build/release/logs/. Most use one core, so three lanes of them run at once. One
# that fails does not stop the others.
source "$(dirname "$0")/common.sh"

logs=$work/logs
rm -rf "$logs"
mkdir "$logs"

lane() {
  local check start result
  for check; do
    start=$SECONDS result=passed
    make -C "$root" "check-$check" >"$logs/$check.log" 2>&1 || result=FAILED
    echo "$check $result in $((SECONDS - start)) s" | tee -a "$logs/summary"
  done
}

# Those of the first lane share the sdist and the build in place.
lane configuration cuda wheels sources versions without-python windows aarch64 &
lane sanitize old-cpus clang other-systems &
lane fuzz &
wait
lane huge # It needs the memory to itself.

! grep FAILED "$logs/summary" || fail "their output is in $logs"
