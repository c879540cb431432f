#!/usr/bin/env bash
# Installs what is missing, builds zipc, and runs ucx_perftest on it beside UCX's own transports.
# Usage: [BUILD_DIR=DIRECTORY] contrib/demo.sh [CONFIGURE_OPTION...]
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/common.sh"

build=${BUILD_DIR:-$source_dir/build}
install_build_packages
configure_build "$build" "$@"
echo "Building in $build"
make -s -C "$build" -j"$(nproc)" benchmark BENCHMARK_FLAGS=--quick
