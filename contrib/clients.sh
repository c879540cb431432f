#!/usr/bin/env bash
# Installs the programs that the client tests run on zipc, each from its own package.
# Usage: [CLIENTS_DIR=DIRECTORY] contrib/clients.sh [openmpi4|openmpi5|mpich|nixl|dask|programs|numpy]...
# The default is all but the last two, in build-clients/, where configure looks. openmpi4 is Debian's, for
# UCX 1.13. The rest are for UCX 1.22; openmpi5 (with mpi4py) and mpich need micromamba. nixl is two
# releases, with UCX 1.22 and 1.23; each one's UCX also gets its usual names, in NAME/ucx.
# programs is LAMMPS and mpi4py-fft, for the benchmark. numpy is NumPy with its tests, and PyTorch,
# whose MKL would take FFTW's place among the programs.
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/common.sh"

clients=$(realpath -m "${CLIENTS_DIR:-$source_dir/build-clients}")

# from_conda NAME PACKAGE...
from_conda() {
    [[ ! -x $clients/$1/bin/ucx_info ]] || return 0
    if ! command -v micromamba >/dev/null; then
        echo "clients.sh: ${*:2} comes from conda-forge; install micromamba first" >&2
        exit 1
    fi
    micromamba create -qy -p "$clients/$1" -c conda-forge ucx=1.22 "${@:2}" >/dev/null
}

# install_nixl NAME RELEASE. It needs neither PyTorch nor CUDA's own packages.
install_nixl() {
    install_packages python3-venv
    [[ -x $clients/$1/bin/pip ]] || python3 -m venv "$clients/$1"
    "$clients/$1/bin/pip" install --quiet --disable-pip-version-check --no-deps "nixl-cu12==$2" numpy
    link_ucx "$clients/$1"/lib/python3*/site-packages/nixl_cu12.libs "$clients/$1/ucx"
}

# UCXX asks for UCX 1.21, but the tests' module is for 1.22. A zipc wheel serves both.
install_dask() {
    [[ ! -f $clients/dask/complete ]] || return 0
    install_packages python3-venv
    python3 -m venv "$clients/dask"
    local pip=("$clients/dask/bin/pip" install --quiet --disable-pip-version-check --no-compile)
    "${pip[@]}" distributed-ucxx-cu12==0.52.0
    "${pip[@]}" --no-deps libucx-cu12==1.22.0
    touch "$clients/dask/complete"
}

# link_ucx LIBRARIES DIRECTORY: with DIRECTORY in LD_LIBRARY_PATH, programs run on a wheel's UCX.
link_ucx() {
    local name
    mkdir -p "$2/ucx"
    for name in ucp uct ucs ucm; do
        ln -sf "$1/lib$name"-*.so.* "$2/lib$name.so.0"
    done
    for name in uct_cma uct_cuda ucm_cuda ucx_perftest_cuda; do
        ln -sf "$1/ucx/lib$name.so.0.0.0" "$2/ucx/lib$name.so.0"
    done
    ln -sf "$1"/lib*-*.so* "$2"
}

(($# > 0)) || set -- openmpi4 openmpi5 mpich nixl dask
for client in "$@"; do
    if [[ ! $client =~ ^(openmpi4|openmpi5|mpich|nixl|dask|programs|numpy)$ ]]; then
        echo "clients.sh: no client '$client'; there are openmpi4, openmpi5, mpich, nixl, dask, programs and numpy" >&2
        exit 2
    fi
done
install_packages iproute2
for client in "$@"; do
    case $client in
    openmpi4) install_packages openmpi-bin libopenmpi-dev ;;
    openmpi5) from_conda openmpi openmpi=5 mpi4py numpy ;;
    mpich) from_conda mpich mpich=5 ;;
    programs) from_conda programs openmpi=5 mpi4py-fft 'lammps=*=cpu*openmpi*' ;;
    numpy) from_conda numpy numpy pytest hypothesis pytorch-cpu ;;
    dask) install_dask ;;
    nixl)
        install_nixl nixl 1.4.1
        install_nixl nixl-1.5 1.5.2
        ;;
    esac
    echo "$client is installed"
done
