#!/bin/sh
# Runs a command on the fake CUDA driver, whose libraries lie beside this script.
set -eu
if [ $# -eq 0 ]; then
    echo "usage: $0 COMMAND..." >&2
    exit 2
fi
here=$(dirname "$(readlink -f "$0")")
export FAKE_CUDA=1
export LD_LIBRARY_PATH="$here${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# Chosen here, so that a process that enters a user namespace still finds its peers.
export FAKE_CUDA_STATE="${FAKE_CUDA_STATE:-/tmp/zipc-fake-cuda.$(id -u)}"
exec "$@"
