#!/usr/bin/env bash
# Installs what is missing, builds zipc, and runs its tests.
# Usage: [BUILD_DIR=DIRECTORY] [SUITES='unit transport'] [GTEST_FILTER=PATTERN] contrib/test.sh [CONFIGURE_OPTION...]
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/common.sh"

build=${BUILD_DIR:-$source_dir/build}
rm -f "$build"/{*-tests.log,programs}
install_build_packages
configure_build "$build" "$@"
compile_by_folder "$build"
programs=$(make_variable "$build" TESTS)
[[ -z ${SUITES:-} ]] || programs=$(xargs -n 1 <<<"$programs" | grep -E "^(${SUITES// /|})-" | xargs)
echo "$programs" >"$build/programs"
echo "Building and testing in $build"
status=0
make -s -C "$build" -j"$(nproc)" check check_PROGRAMS="$programs" || status=$?
grep -hB1 -E '^\[  SKIPPED \] .* ms\)$' "$build"/*-tests.log || true
print_failed_tests "$build"
print_test_summary "$build"
exit "$status"
