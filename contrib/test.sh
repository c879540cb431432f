#!/usr/bin/env bash
# Installs what is missing, builds zipc, and runs its tests.
# Usage: [BUILD_DIR=DIRECTORY] [SUITES='unit transport'] [GTEST_FILTER=PATTERN] [LOG_FLAGS=--shared-heap]
#        contrib/test.sh [CONFIGURE_OPTION...]
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/common.sh"

build=${BUILD_DIR:-$source_dir/build}
rm -f "$build"/{*-tests.log,programs}
install_build_packages
configure_build "$build" "$@"
compile_by_folder "$build"
programs=$(make_variable "$build" TESTS)
if [[ -n ${SUITES:-} ]]; then
    available=$(xargs -n 1 <<<"$programs")
    programs=
    IFS=' ,' read -ra suites <<<"${SUITES,,}"
    for suite in "${suites[@]}"; do
        programs+=${programs:+ }$(grep -Fx -e "$suite-tests" -e "$suite-tests.test" <<<"$available") || {
            echo "This build has no suite '$suite'; SUITES takes: $(cut -d- -f1 <<<"$available" | xargs)" >&2
            exit 2
        }
    done
fi
echo "$programs" >"$build/programs"
echo "Building and testing in $build"
status=0
make -s -C "$build" -j"$(nproc)" check check_PROGRAMS="$programs" || status=$?
grep -hB1 -E '^\[  SKIPPED \] .* ms\)$' "$build"/*-tests.log || true
print_failed_tests "$build"
print_test_summary "$build"
exit "$status"
