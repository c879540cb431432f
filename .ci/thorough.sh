# shellcheck shell=bash
# What '.ci/run --thorough' adds. That script sets the variables.
# shellcheck disable=SC2154

# install_toolkit RELEASE PACKAGE...
install_toolkit() {
    [[ -d $work/cuda-$1 ]] ||
        micromamba create -qy -p "$work/cuda-$1" -c conda-forge "cuda-version=$1" cuda-cudart-dev \
            "${@:2}" >/dev/null
}

install_more_tools() {
    install_packages spin clang libclang-rt-dev &&
        install_ucx "$work/ucx-1.20" 1.20 &&
        contrib/clients.sh openmpi4 numpy &&
        install_toolkit 12.0 &&
        install_toolkit 12.9 cuda-nvcc-impl
}

# UCX's mmap hooks run as a thread ends, after ThreadSanitizer has let go of it.
test_threads() {
    local threaded='*Thread*:*Sleeper*:Cache*:Cores.*:Parts.*:Polling.*:Service.*:Processes.*:Mappings.*'
    threaded+=':RmaByPath.*:Served.*:Batching.*:Model*:Atomics*:Process.*:Ucp.WorkerWait*'
    threaded+=':GpuCache.*:DriverFaults.*:Shareable.Reused*:*KernelSpins*:DeferredCloses.*:OtherMappings.*'
    UCX_HANDLE_ERRORS=none UCX_MEM_MMAP_HOOK_MODE=none \
        TSAN_OPTIONS='halt_on_error=1 ignore_noninstrumented_modules=1 atexit_sleep_ms=0' \
        SUITES='unit transport cuda' GTEST_FILTER=$threaded MAKEFLAGS=EXTRA_PROGRAMS= \
        run_tests tsan tsan --with-ucx="$ucx122" --with-cuda --with-clients=no \
        CXXFLAGS='-g1 -Og -fsanitize=thread'
}

# test_on_wheel CLIENT SUITES: the build for UCX 1.22 runs on the UCX that the wheel carries.
test_on_wheel() {
    LD_LIBRARY_PATH=$CLIENTS_DIR/$1/ucx SUITES=$2 run_tests "ucx-of-$1" ucx122 "${ucx122_options[@]}"
}

# test_toolkit RELEASE [CONFIGURE_OPTION...]
test_toolkit() {
    local filter='DriverContract*:Switched*:GpuUcp.*:DeviceApi.*:GpuBadInput.*:GpuContexts.*'
    SUITES=cuda GTEST_FILTER="$filter:GraphCapture.*:EachCallFails.*:*KernelSpins*" \
        MAKEFLAGS=EXTRA_PROGRAMS=gpu-probe run_tests "cuda-$1" "toolkit-$1" --with-ucx="$ucx122" \
        --with-cuda="$work/cuda-$1" --with-clients=no CXXFLAGS=-O1 "${@:2}"
}

rehearse_bundle() (
    make -s -C "$work/ucx122" gpu-bundle &&
        elsewhere=$(mktemp -d) && trap 'rm -rf "$elsewhere"' EXIT && cd "$elsewhere" &&
        tar -xf "$work/ucx122/zipc-gpu.tar.gz" || exit
    zipc-gpu/run --fake --out "$work/logs/bundle" --python "$CLIENTS_DIR/nixl-1.5/bin/python" |
        grep -v '^PASS '
)

# It builds each source by itself, as users do.
check_distribution() {
    CXXFLAGS=-O1 make -s -C "$work/ucx113" -j"$(nproc)" distcheck >"$work/distcheck.log" 2>&1 || {
        tail -n 60 "$work/distcheck.log"
        return 1
    }
}

# The wheel is built from the sdist, so that is checked too. pip builds the last commit from the URL.
check_wheels() {
    BUILD_DIR=$work/wheel contrib/wheel.sh >"$work/wheel.log" 2>&1 || {
        tail -n 60 "$work/wheel.log"
        return 1
    }
    test/wheel/check.sh "$work"/wheel/dist/*.whl "git+file://$source_dir"
}

# In a mount namespace, the wheel's sysroot takes the place of the system's libraries.
run_wheel_on_old_glibc() {
    local unpacked=$work/wheel/unpacked
    rm -rf "$unpacked" && python3 -m zipfile -e "$work"/wheel/dist/*.whl "$unpacked" &&
        chmod +x "$unpacked/zipc/bin/zipc" || return
    # shellcheck disable=SC2016  # The inner shell expands these.
    UCX_TLS=zipc,self unshare --map-root-user --mount sh -c \
        'mount --bind "$1/lib64" /usr/lib/x86_64-linux-gnu && shift && exec "$@"' sh \
        "$work/wheel/tools/x86_64-conda-linux-gnu/sysroot" "$unpacked/zipc/bin/zipc" run --summary --shared-heap \
        "$ucx122/bin/ucx_perftest" -l -t ucp_get -s 1048576 -w 0 -n 100 2>&1 | grep '^zipc carried 100 MiB'
}

thorough() {
    local paths_job models_job distance
    check "more tools" install_more_tools
    in_background paths analyse_paths
    paths_job=$!
    in_background models test/models/check.sh
    models_job=$!

    DIFFERENTIAL_SEED=1000 DIFFERENTIAL_SECONDS=300 SUITES=differential \
        run_tests differential ucx122 "${ucx122_options[@]}"
    SUITES='tool client' GTEST_FILTER=$slow_tests run_tests slow ucx122 "${ucx122_options[@]}"
    check "site kit" test/site/check.sh "$work/ucx122/stage/usr/local/bin/zipc" "$ucx122" "$CLIENTS_DIR/openmpi"
    for distance in near far; do
        UCX_ZIPC_CORE_DISTANCE=$distance SUITES='transport fault' \
            GTEST_FILTER='Death.*:Departure.*:EachCall.*:ForcedClose.*:Guest.*:Messages.*:Model.*:Order.*' \
            run_tests "$distance" ucx122 "${ucx122_options[@]}"
    done
    LOG_FLAGS=--shared-heap DIFFERENTIAL_SEED=5000 DIFFERENTIAL_SECONDS=120 SUITES='differential client' \
        run_tests shared-heap-whole ucx122 "${ucx122_options[@]}"
    check "CPython and NumPy on the shared heap" test/heap/packages.sh \
        "$work/ucx122/stage/usr/local/bin/zipc" "$CLIENTS_DIR/numpy/bin/python" "$work/logs/packages"
    test_on_wheel nixl-1.5 'transport fault cuda'
    test_on_wheel nixl cuda
    SUITES='unit transport fault differential cuda' with_asan run_tests asan asan --with-ucx="$work/ucx-1.20" \
        --with-cuda --with-clients=no --enable-assertions CXXFLAGS="$asan_flags"
    test_threads
    OTHER_UCX=$ucx122 GTEST_FILTER='-*Benchmark*' MAKEFLAGS='EXTRA_PROGRAMS= MPI_LOADS=' \
        run_tests ucx113 ucx113 CXXFLAGS=-O1
    check "Debian's clients" none_skipped ucx113 Client
    test_toolkit 12.0 NVCC=no
    test_toolkit 12.9
    check "bundle" rehearse_bundle
    check "fuzzer" test/fuzz/run.sh "$work/ucx122" 2000
    check "soak" make -s -C "$work/ucx122" soak SOAK_FLAGS='--seconds 30'
    check "distcheck" check_distribution
    check "wheels" check_wheels
    check "wheel on glibc 2.28" run_wheel_on_old_glibc
    test_ports
    collect paths "$paths_job"
    collect models "$models_job"
}
