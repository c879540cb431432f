#!/usr/bin/env bash
# Builds and tests zipc, with both transports, on each UCX release. It needs micromamba and the CUDA
# Toolkit. A release is taken from MATRIX_DIR/ucx-RELEASE, and installed there from conda-forge if it
# is missing. conda-forge has no 1.21, so that one is skipped unless you have put it there.
# Usage: [MATRIX_DIR=DIRECTORY] [GTEST_FILTER=PATTERN] contrib/matrix.sh [RELEASE...]
set -uo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/common.sh"

matrix=$(realpath -m "${MATRIX_DIR:-$source_dir/build-matrix}")
options=(--enable-werror --with-cuda --with-clients=no CXXFLAGS=-O1)
# The benchmark's programs are for the newest release, and contrib/test.sh builds them there.
export MAKEFLAGS=EXTRA_PROGRAMS= GTEST_FILTER=${GTEST_FILTER:--*Benchmark*}
builds=()
verdicts=()
status=0

# test_release RELEASE
test_release() {
    local build=$matrix/build-$1
    builds+=("$build")
    rm -f "$build/programs"
    install_ucx "$matrix/ucx-$1" "$1" &&
        BUILD_DIR=$build "$source_dir/contrib/test.sh" --with-ucx="$matrix/ucx-$1" "${options[@]}"
}

(($# > 0)) || set -- 1.{13..22}
for release in "$@"; do
    if [[ $release == 1.21 && ! -d $matrix/ucx-1.21 ]]; then
        verdicts+=("UCX 1.21: not run, for there is none in $matrix/ucx-1.21")
        continue
    fi
    echo "=== UCX $release"
    if test_release "$release"; then
        # The next release shares a prefix with this one.
        export OTHER_UCX=$matrix/ucx-$release OTHER_STAGE=$matrix/build-$release/stage
    else
        status=1
    fi
    verdicts+=("UCX $release: $(print_test_summary "$matrix/build-$release")")
done
printf '%s\n' "${verdicts[@]}"
print_test_summary "${builds[@]}"
exit "$status"
