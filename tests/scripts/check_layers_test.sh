#!/usr/bin/env bash
# Usage: check_layers_test.sh TEST
# Runs scripts/check_layers.py on a small project. Each test is a function below.
set -euo pipefail
# shellcheck source=tests/harness/skip.bash
source "$(dirname "$0")/../harness/skip.bash"
command -v python3 >/dev/null || skip_or_fail python3

check_layers=$(realpath "$(dirname "$0")/../../scripts/check_layers.py")
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cd "$project"

# add_file PATH INCLUDE...
add_file() {
  mkdir -p "$(dirname "$1")"
  printf '#include "%s"\n' "${@:2}" >"$1"
}

# expect STATUS OUTPUT
expect() {
  local status=0 output
  output=$("$check_layers" "$project" 2>&1) || status=$?
  [[ $status == "$1" && $output == "$2" ]] && return
  printf 'expected status %s and: %s\nfound status %s and: %s\n' "$1" "$2" "$status" "$output" >&2
  exit 1
}

# The folder app/top uses base only through app/middle, and app/side is their sibling.
mkdir base app
printf 'add_subdirectory(%s)\n' base app >CMakeLists.txt
echo 'huddle_folder(base)' >base/CMakeLists.txt
cat >app/CMakeLists.txt <<END
huddle_folder(app/side USES base)
huddle_folder(app/middle COLD USES base LINKS app/side)
huddle_folder(app/top
  USES app/middle)
END
add_file base/base.cc base/base.h
add_file app/middle/middle.h base/base.h
add_file app/top/top.cc app/top/top.h app/middle/middle.h base/base.h

PassesIncludesOfFoldersThatAreUsedDirectlyOrThroughOthers() {
  expect 0 ""
}

NamesAnIncludeOfAHigherFolder() {
  add_file base/base.h base/other.h app/top/top.h
  expect 1 "base/base.h:2: base may not include app/top/top.h"
}

NamesAnIncludeOfAnEarlierFolderThatIsNotUsed() {
  add_file app/middle/middle.cc app/side/side.h
  expect 1 "app/middle/middle.cc:1: app/middle may not include app/side/side.h"
}

NamesAFolderThatIsNotDeclared() {
  add_file app/new/new.cc base/base.h
  expect 1 "app/new/new.cc: app/CMakeLists.txt has no huddle_folder(app/new)"
}

"$1"
