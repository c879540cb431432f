#!/usr/bin/env bash
# Runs zipc's GPU tests on this host's driver, then the benchmark, within 8 minutes.
# Usage: run [--fake]     With --fake it rehearses on the fake driver, and times nothing.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
launcher=("$here/zipc/bin/zipc" run)
export LD_LIBRARY_PATH=$here/lib:$here/cudart${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
case ${1:-} in
--fake) launcher=("$here/fake/run" "${launcher[@]}") ;;
"") ;;
*) echo "usage: $0 [--fake]" >&2 && exit 2 ;;
esac
export ZIPC=$here/zipc/bin/zipc TOOLS_OF_UCX=$here/bin UCX_NET_DEVICES=lo

# Stock cuda_ipc cannot load without NVML, which a container may lack.
offers() {
    [[ $("${launcher[@]}" "$here/bin/ucx_info" -d) == *"Transport: $1"* ]]
}
offers cuda_ipc || LD_LIBRARY_PATH+=:$here/nvml
if ! offers zipc_cuda || ! offers cuda_ipc; then
    echo "No usable GPU: this needs libcuda.so.1 for CUDA 13 and a device. Check nvidia-smi." >&2
    exit 1
fi

log=$(mktemp -t zipc-gpu-tests.XXXXXX)
echo "Testing; the log is $log"
timeout 330 "${launcher[@]}" "$here/bin/cuda-tests.test" --gtest_print_time=0 >"$log" 2>&1
tests=$?
((tests == 0)) || grep -vE '^(\[( RUN  |       OK|---)|$)' "$log" | tail -n 80
timeout 130 "${launcher[@]}" "$here/bin/gpu-bench"
bench=$?
echo "Tests: $(grep -c '^\[       OK \]' "$log") passed, exit status $tests. Benchmark: exit status $bench."
((tests == 0 && bench == 0))
