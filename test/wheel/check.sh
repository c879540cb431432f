#!/usr/bin/env bash
# Installs zipc with pip beside NIXL and UCXX, in fresh virtual environments outside the checkout, and
# requires zipc's counters to show their bytes. It downloads several GiB, most of it for PyTorch.
# Usage: test/wheel/check.sh REQUIREMENT...     Each is a wheel, an sdist or a git URL of zipc.
# shellcheck disable=SC2317  # Checks are called by name.
set -uo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/../../contrib/common.sh"

if (($# == 0)); then
    echo "usage: test/wheel/check.sh REQUIREMENT..." >&2
    exit 2
fi
install_build_packages && install_packages python3-venv iproute2 git || exit
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
examples=$source_dir/contrib/examples
failures=0
unset "${!UCX_@}" "${!ZIPC_@}" LD_PRELOAD LD_LIBRARY_PATH PYTHONPATH
# Without InfiniBand, NIXL's own UCX crashes at exit if it loads these modules.
export UCX_MODULES=^ib,rdmacm PIP_DISABLE_PIP_VERSION_CHECK=1

check() {
    if "$@" >"$work/log" 2>&1; then
        echo "ok: ${environment##*/}: $*"
    else
        echo "FAILED: ${environment##*/}: $*"
        tail -n 30 "$work/log"
        ((++failures))
    fi
}

pip() {
    "$environment/bin/python" -m pip "$@"
}

on_loopback() {
    (cd "$work" && PATH=$environment/bin:$PATH "$source_dir/contrib/loopback.sh" timeout -k 5 300 "$@")
}

# by_launcher EXAMPLE LEAST_MIB [OPTION...]
by_launcher() {
    on_loopback zipc run --summary "${@:3}" python "$examples/$1" 2>&1 | tee "$work/output" &&
        grep -q 'every byte is right' "$work/output" &&
        (($(sed -n 's/^zipc carried \([0-9]*\)[0-9.]* MiB.*/\1/p' "$work/output") + 0 >= $2))
}

# by_enable EXAMPLE LEAST_MIB PROCESSES
by_enable() {
    rm -f "$work"/*.json
    sed 's/^import sys$/&\nimport zipc\nassert zipc.enable()/' "$examples/$1" >"$work/program.py"
    UCX_ZIPC_REPORT=$work/%p.json on_loopback python program.py | grep 'every byte is right' &&
        python3 - "$2" "$3" "$work"/*.json <<'END'
import json, sys
reports = [json.load(open(name)) for name in sys.argv[3:]]
assert len(reports) == int(sys.argv[2]), reports
assert sum(each["get_bytes"] + each["put_bytes"] for each in reports) >= int(sys.argv[1]) << 20, reports
END
}

doctor_moves_bytes_through() {
    on_loopback zipc doctor | tee "$work/output" && grep -E "^ok +$1 +zipc carried" "$work/output"
}

# Dask's workers connect by host and port, which zipc alone cannot do.
doctor_refuses_zipc_alone() {
    ! UCX_TLS=zipc,self on_loopback zipc doctor >"$work/output" && grep -E '^fail[a-z]* +ucxx' -i "$work/output"
}

files_of_others() {
    find "$environment/lib" -type f -regex '.*/site-packages/\.?\(nixl\|libucx\).*' ! -name '*.pyc' \
        -printf '%p %s %T@\n' | sort
}

others_are_unchanged() {
    [[ -s $work/before ]] && files_of_others | diff "$work/before" -
}

# each_zipc CHECKS: runs them with each of the wheels installed in turn.
each_zipc() {
    local wheel
    for wheel in "$work"/wheels/*/*.whl; do
        files_of_others >"$work/before"
        check pip install --force-reinstall --no-deps "$wheel"
        "$1"
        check others_are_unchanged
    done
}

nixl_checks() {
    check by_launcher nixl_tensors.py 64
    check by_launcher nixl_tensors.py 64 --shared-heap
    check by_enable nixl_tensors.py 64 2
    check doctor_moves_bytes_through nixl
}

dask_checks() {
    check by_launcher dask_shuffle.py 192
    check by_enable dask_shuffle.py 192 3
    check doctor_moves_bytes_through ucxx
    check doctor_refuses_zipc_alone
}

# pip's own scripts cannot start from a path with a double quote.
environment="$work/Dask's own place"
check python3 -m venv "$environment"
# Each is built once, for both environments.
for ((index = 1; index <= $#; ++index)); do
    check pip wheel --no-deps --wheel-dir "$work/wheels/$index" "${!index}"
done
check pip install distributed-ucxx-cu12==0.52.0
each_zipc dask_checks

environment=$work/nixl
check python3 -m venv "$environment"
# They carry UCX 1.23, 1.22 and 1.21.
for release in 1.5.2 1.4.1 1.3.2; do
    check pip install "nixl==$release"
    each_zipc nixl_checks
done
exit $((failures != 0))
