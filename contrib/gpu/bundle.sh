#!/usr/bin/env bash
# Packs zipc, its GPU tests and benchmarks, and UCX, for a host that has a driver and nothing else.
# 'make gpu-bundle' runs it, in a build for a packaged UCX 1.22. It writes to the current directory.
# Usage: bundle.sh BUILD_DIRECTORY UCX_PREFIX CUDA_PREFIX STAGED_ZIPC_COMMAND
# shellcheck disable=SC2016  # The loader expands $ORIGIN.
set -euo pipefail

build=$1 ucx=$2 cuda=$3 staged=$(dirname "$4")/..
scripts=$(dirname "$0")
bundle=zipc-gpu

refuse() {
    echo "bundle: $1" >&2
    exit 1
}

command -v patchelf >/dev/null || refuse "it needs patchelf; run 'apt install patchelf'"
[[ -e $ucx/lib/ucx/libucx_perftest_cuda.so.0 ]] ||
    refuse "the UCX under $ucx has no CUDA modules; configure --with-ucx for conda-forge's 1.22"

# conda-forge builds each UCX for several releases of CUDA.
cudart=$(patchelf --print-needed "$ucx/lib/ucx/libucm_cuda.so.0" | grep '^libcudart')
for found in {"$ucx","$cuda"}/{lib,lib64,targets/*/lib}/"$cudart" ''; do
    [[ ! -e $found ]] || break
done
[[ -n $found ]] ||
    refuse "UCX needs $cudart; run 'micromamba install -p $ucx -c conda-forge cuda-cudart=${cudart##*.}'"

rm -rf "$bundle" "$bundle.tar.gz"
mkdir -p "$bundle"/{bin,lib/ucx,zipc,fake,scripts}
cp "$ucx"/bin/ucx_{info,perftest} "$build"/gpu-{bench,probe} "$(command -v patchelf)" "$bundle/bin"
cp "$build/cuda-tests.test" "$bundle/bin/cuda-tests"
cp "$ucx"/lib/lib{ucp,uct,ucs,ucm}.so.0 "$ucx"/lib/lib{stdc++.so.6,gomp.so.1,gcc_s.so.1} "$found" \
    "$bundle/lib"
cp "$ucx"/lib/ucx/lib{uct_cuda,ucm_cuda,uct_cma,ucx_perftest_cuda}.so.0 "$bundle/lib/ucx"
cp -R "$staged"/. "$bundle/zipc"
cp "$build"/test/fake_cuda/{run,lib*.so.*} "$bundle/fake"
cp "$scripts"/{cases.sh,compare.awk,workloads.txt,*.py} "$bundle/scripts"
cp "$scripts/run.sh" "$bundle/run"
find "$bundle" -type f \( -name '*.so.*' -o -path '*/bin/*' \) -exec strip --strip-unneeded {} +

# Nothing may lead back to this machine. These become RUNPATHs, so that the fake driver's
# LD_LIBRARY_PATH wins over them, and PyTorch meets no library of ours.
patchelf --set-rpath '$ORIGIN/../lib' "$bundle"/bin/*
patchelf --set-rpath '$ORIGIN/..' "$bundle"/lib/ucx/*
patchelf --set-rpath '$ORIGIN' "$bundle"/lib/libuc?.so.0
patchelf --set-rpath '$ORIGIN/../../lib' "$bundle/zipc/bin/zipc"
find "$bundle/zipc" -type f -name 'libuct_zipc.so.*' -exec patchelf --remove-rpath {} +

size=$(du -sm "$bundle" | cut -f1)
((size < 32)) || refuse "$size MiB is too large; build it with CXXFLAGS=-O2"
tar -czf "$bundle.tar.gz" "$bundle"
echo "$PWD/$bundle.tar.gz unpacks to $size MiB. On the GPU host: tar -xf $bundle.tar.gz && $bundle/run"
