#!/usr/bin/env bash
# Packs zipc, its GPU tests, its GPU benchmark and UCX for a host that has a driver and nothing else.
# 'make gpu-bundle' runs it, in a build for a packaged UCX 1.22.
# Usage: bundle.sh UCX_PREFIX CUDA_PREFIX STAGED_ZIPC_COMMAND
set -euo pipefail

ucx=$1 cuda=$2 staged=$(dirname "$3")/..
bundle=zipc-gpu
if [[ ! -e $ucx/lib/ucx/libucx_perftest_cuda.so.0 ]]; then
    echo "bundle: the UCX under $ucx has no CUDA modules; configure --with-ucx for conda-forge's 1.22" >&2
    exit 1
fi

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib/ucx,zipc,cudart,nvml,fake}
cp "$ucx"/bin/ucx_{info,perftest} cuda-tests.test gpu-bench "$bundle/bin"
cp "$ucx"/lib/lib{ucp,uct,ucs,ucm}.so.0 "$ucx"/lib/lib{stdc++.so.6,gomp.so.1,gcc_s.so.1} "$bundle/lib"
cp "$ucx"/lib/ucx/lib{uct_cuda,ucm_cuda,uct_cma,ucx_perftest_cuda}.so.0 "$bundle/lib/ucx"
cp -R "$staged"/. "$bundle/zipc"
# Not beside UCX, whose RPATH would make it win over the fake's.
cp "$cuda"/lib64/libcudart.so.13 "$bundle/cudart"
cp test/fake_cuda/libnvidia-ml.so.1 "$bundle/nvml"
cp test/fake_cuda/{run,lib*.so.*} "$bundle/fake"
cp "$(dirname "$0")/run.sh" "$bundle/run"
find "$bundle" -type f \( -name '*.so.*' -o -path '*/bin/*' \) -exec strip --strip-unneeded {} +

tar -czf "$bundle.tar.gz" "$bundle"
size=$(du -sm "$bundle" | cut -f1)
((size < 50)) || { echo "bundle: $size MiB is too large" >&2 && exit 1; }
echo "$PWD/$bundle.tar.gz unpacks to $size MiB. On the GPU host: tar -xf $bundle.tar.gz && $bundle/run"
