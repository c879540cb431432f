#!/usr/bin/env bash
# Checks and measures zipc_cuda on this host's GPU.
# Usage: run [OPTION...] [PART...]
#   --out FOLDER     Where results.txt, log.txt and the figures go. The default is zipc-gpu-results.
#   --only REGEX     Runs only the cases whose names match, in any letter case.
#   --limit SECONDS  How long a case may make no progress. The default is 20.
#   --python FILE    The Python that has NIXL, PyTorch or CuPy. The default is python3.
#   --fake           Rehearses on the fake driver, and times nothing.
#   --with-hang      Begins the part 'contract' with a test that hangs, to try the watchdog.
# The parts, which all run by default, are: probe contract tests bench nixl pytorch cupy risky.
# Each ends within 8 minutes.
# shellcheck disable=SC2317  # Parts are called by name.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
all_parts=(probe contract tests bench nixl pytorch cupy risky)
part_seconds=470
out=zipc-gpu-results only='' limit=20 python=python3 is_fake=false with_hang=false

refuse() {
    echo "run: $1" >&2
    exit 2
}

options=$(getopt -n run -o h -l out:,only:,limit:,python:,fake,with-hang,help -- "$@") ||
    refuse "see --help"
eval "set -- $options"
while [[ $1 != -- ]]; do
    case $1 in
    --out | --only | --limit | --python) declare "${1#--}=$2" && shift ;;
    --fake) is_fake=true ;;
    --with-hang) with_hang=true ;;
    *) sed -n '1d; /^# shellcheck/q; s/^# //p' "$0" && exit ;;
    esac
    shift
done
shift
(($# > 0)) || set -- "${all_parts[@]}"
parts=("${@,,}")
for part in "${parts[@]}"; do
    [[ $part != *' '* && " ${all_parts[*]} " == *" $part "* ]] ||
        refuse "there is no part '$part'; the parts are: ${all_parts[*]}"
done
[[ $limit =~ ^[1-9][0-9]*$ ]] || refuse "--limit takes a whole number of seconds, such as 20"

results=$out/results.txt log=$out/log.txt
{ mkdir -p -- "$out" && touch -- "$results" "$log"; } ||
    refuse "cannot write to '$out'; name another folder with --out"
scratch=$(mktemp -d) || exit 2
# shellcheck source=contrib/gpu/cases.sh
source "$here/scripts/cases.sh"
trap 'kill_case; rm -rf "$scratch"' EXIT

unset UCX_TLS
export ZIPC=$here/zipc/bin/zipc TOOLS_OF_UCX=$here/bin UCX_NET_DEVICES=lo UCX_LOG_FILE=stderr
export PYTHONDONTWRITEBYTECODE=1
# A test that gives up root loads it first, since another user may be unable to read this folder.
MODULE=$(find "$here/zipc" -type f -name 'libuct_zipc.so.*' | head -n 1)
export MODULE
driver=()
! "$is_fake" || driver=("$here/fake/run")
launcher=("${driver[@]}" "$ZIPC" run --quiet)

part_probe() {
    local question
    for question in $("${driver[@]}" "$here/bin/gpu-probe"); do
        run_case "probe $question" "${driver[@]}" "$here/bin/gpu-probe" "$question" &&
            sed 's/^/      /' "$scratch/output" | record
    done
}

# run_tests FILTER: each test is a process of its own.
run_tests() {
    local tests=("${launcher[@]}" "$here/bin/cuda-tests" --gtest_also_run_disabled_tests) names name
    names=$("${tests[@]}" --gtest_list_tests --gtest_filter="$1" 2>>"$log" |
        awk '/^[^ ]/ { suite = $1 } /^ / { print suite $1 }')
    [[ -n $names ]] || verdict FAIL "tests $1" "there are none; see $log"
    for name in $names; do
        run_case "$name" "${tests[@]}" --gtest_filter="$name" --gtest_print_time=0
    done
}

contract_tests='DriverContract*:GpuCache.*'
# These kill processes, reset or fault the device, or leave a kernel spinning.
risky_tests='GpuFaults.*:*Reset*:*Crashed*:OwnKernels.*:*KernelSpins*:DeviceApi.Kernel*'

part_contract() {
    ! "$with_hang" || run_tests 'Watchdog.*'
    run_tests "$contract_tests-$risky_tests"
}

part_tests() {
    run_tests "-$contract_tests:$risky_tests:Watchdog.*"
}

part_risky() {
    run_tests "$risky_tests"
}

# benchmark API COMMAND...: the contenders take turns, and each round ends with the table so far.
benchmark() {
    local api=$1 figures=$out/figures-${1,,}.txt rounds=(1 2 3) workloads round contender switch
    local command settings
    read -rd '' -a workloads <"$here/scripts/workloads.txt"
    if "$is_fake"; then
        rounds=(1)
        read -rd '' -a workloads < <(sed 's/[0-9]*$/1/' "$here/scripts/workloads.txt")
    fi
    : >"$figures"
    for round in "${rounds[@]}"; do
        for contender in cuda_ipc bare zipc zipc+batch zipc+split zipc+batch+split zipc+batch+kernel; do
            # By itself, cuda_ipc offers gets only between GPUs that NVLink joins.
            settings=(UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on)
            [[ $contender == zipc* ]] || settings+=('UCX_TLS=^zipc,zipc_cuda')
            for switch in BATCH SPLIT KERNEL; do
                [[ ${contender^^} != *+$switch* ]] || settings+=("UCX_ZIPC_CUDA_$switch=y")
            done
            command=("${@:2}")
            [[ $contender != bare ]] || command=("${launcher[@]}" "$here/bin/gpu-bench")
            run_case "$api $contender round $round" \
                env "${settings[@]}" "${command[@]}" "$contender" "${workloads[@]}" &&
                grep -E '^(driver|UCP|NIXL) ' "$scratch/output" >>"$figures"
        done
        [[ ! -s $figures ]] || awk -v api="$api" -f "$here/scripts/compare.awk" <"$figures" | record
    done
}

part_bench() {
    benchmark UCP "${launcher[@]}" "$here/bin/gpu-bench"
}

# can_import MODULE. The first import from a cold disk can be slow.
can_import() {
    watch 120 "$python" -c "import $1" 2>>"$log"
}

part_nixl() {
    local package libraries
    for package in nixl_cu13 nixl_cu12 ''; do
        [[ -z $package ]] || ! can_import "$package; print($package.__path__[0])" || break
    done
    if [[ -z $package ]]; then
        verdict SKIP NIXL "$python cannot import nixl_cu13 or nixl_cu12; name another with --python"
        return
    fi
    libraries=$(tail -n 1 "$scratch/output").libs
    only='' run_case "NIXL zipc adopt" env PATH="$here/bin:$PATH" \
        "$ZIPC" adopt "$libraries" "$scratch/plugin" || return
    benchmark NIXL UCX_PLUGIN_PATH="$scratch/plugin" UCX_MODULES=^ib "${launcher[@]}" \
        "$python" "$here/scripts/nixl_bench.py" "$package"
}

# framework_cases TITLE ALLOCATOR [VARIABLE=VALUE...]
framework_cases() {
    local name
    for name in split grow empty_cache reuse seeded; do
        run_case "$1 $name" env "${@:3}" "${launcher[@]}" \
            "$python" "$here/scripts/frameworks.py" "$here/lib/libucp.so.0" "$2" "$name"
    done
}

# has_framework TITLE MODULE
has_framework() {
    if "$is_fake"; then
        verdict SKIP "$1" "it cannot run on the fake driver"
    elif ! can_import "$2"; then
        verdict SKIP "$1" "$python cannot import $2; name another with --python"
    else
        return 0
    fi
    return 1
}

part_pytorch() {
    # With no framework, the same cases tell a fault of the script's from one of the framework's.
    if can_import 'sys; assert sys.version_info >= (3, 10)'; then
        framework_cases cuMemAlloc driver
    else
        verdict SKIP cuMemAlloc "$python is not Python 3.10 or later; name another with --python"
    fi
    has_framework PyTorch torch || return
    framework_cases PyTorch torch PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False
    framework_cases "PyTorch expandable" torch PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
}

part_cupy() {
    has_framework CuPy cupy && framework_cases CuPy cupy
}

part_deadline=$part_seconds
if ! watch 60 "${driver[@]}" "$here/bin/gpu-probe" --driver; then
    echo "No usable GPU: this needs libcuda.so.1 and a device. Check nvidia-smi, and $log." | record
    exit 1
fi
echo "=== $(date -u '+%F %T') UTC, on $(cat "$scratch/output")" | record
started=0
for part in "${parts[@]}"; do
    echo "=== $part" | record
    part_deadline=$((started + part_seconds))
    "part_$part"
    started=$SECONDS
done
echo "${verdicts[PASS]} passed, ${verdicts[FAIL]} failed, ${verdicts[HANG]} hung," \
    "${verdicts[SKIP]} skipped, ${verdicts[UNRUN]} not run" | record
((verdicts[FAIL] + verdicts[HANG] + verdicts[UNRUN] == 0)) || exit 1
((verdicts[PASS] + verdicts[SKIP] > 0)) || refuse "no case matches --only '$only'"
