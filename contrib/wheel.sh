#!/usr/bin/env bash
# Builds an sdist, and from it a wheel that runs on any x86-64 Linux with glibc 2.28 or later.
# The compiler and that glibc's headers come from conda-forge, so it needs micromamba.
# Usage: [BUILD_DIR=DIRECTORY] contrib/wheel.sh     Both go to build-wheel/dist by default.
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/common.sh"

build=$(realpath -m "${BUILD_DIR:-$source_dir/build-wheel}")
tools=$build/tools
install_packages autoconf automake libtool make
[[ -x $tools/bin/auditwheel ]] ||
    micromamba create -qy -p "$tools" -c conda-forge gxx_linux-64=13 sysroot_linux-64=2.28 cli11 \
        nlohmann_json cuda-version=12.9 cuda-cudart-dev cuda-nvcc-impl python-build auditwheel pip >/dev/null
rm -rf "$build/dist" "$build/unchecked"

# An old system's C++ runtime would not do, so it is linked in. libtool drops -static-libstdc++, but
# finds this script first.
compiler=$tools/bin/x86_64-conda-linux-gnu
mkdir -p "$build/static"
echo "INPUT($("$compiler-g++" -print-file-name=libstdc++.a))" >"$build/static/libstdc++.so"

export CC=$compiler-gcc CXX=$compiler-g++ NVCC=$tools/bin/nvcc NVCC_CCBIN=$compiler-g++
export CPPFLAGS="-isystem $tools/include" CXXFLAGS=-O2 LDFLAGS="-L$build/static"
"$tools/bin/python" -m build --outdir "$build/unchecked" "$source_dir"

# It gives the wheel its tag only if every file keeps to that platform's symbols.
PATH=$tools/bin:$PATH auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --exclude 'libuc?.so.0' \
    --wheel-dir "$build/dist" "$build/unchecked"/*.whl
mv "$build/unchecked"/*.tar.gz "$build/dist"
ls "$build/dist"/*
