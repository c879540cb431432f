#!/bin/sh
# Runs a command in a network namespace that has only loopback. Open MPI 5's launcher cannot be
# told to use loopback while there is any other interface.
# Usage: loopback.sh COMMAND [ARGUMENT...]
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 UCX_NET_DEVICES=lo
# shellcheck disable=SC2016  # The inner shell expands these.
set -- sh -c 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"' sh "$@"
[ "$(id -u)" -eq 0 ] || set -- --map-root-user "$@"
exec unshare --net "$@"
