#!/usr/bin/env bash
# Fails if a file includes a folder that is not below its own, or tests a UCX version outside uct/.
# Usage: contrib/layers.sh [SOURCE_DIRECTORY]
set -euo pipefail
cd "${1:-$(dirname "$0")/../src}"

declare -A height=([base]=0 [heap]=1 [copy]=1 [peer]=2 [window]=3 [rcache]=4 [uct]=5 [host]=6 [cuda]=6
    [loader]=6 [plugin]=7 [tools]=8)

# The sub-folders that each sub-folder may include. A file directly in host, cuda or tools may include
# them all, and none of them may include such a file.
declare -A may_include=(
    [host/common]=''
    [host/shm]='common'
    [host/am]='common shm'
    [host/mem]='common shm'
    [host/rma]='common shm mem'
    [host/target]='common shm mem am'
    [cuda/driver]=''
    [cuda/ipc]='driver'
    [cuda/export]='driver ipc'
    [cuda/import]='driver ipc'
    [cuda/runtime]='driver ipc export import'
    [cuda/rma]='driver ipc export import runtime'
    [tools/common]=''
    [tools/launch]='common'
    [tools/stat]='common'
    [tools/trial]='common'
    [tools/bench]='common trial'
    [tools/doctor]='common launch stat trial'
)

# is_allowed FROM_FOLDER TO_FOLDER
is_allowed() {
    if [[ ${1%%/*} != "${2%%/*}" ]]; then
        ((${height[${2%%/*}]:-99} < ${height[${1%%/*}]:--1}))
    else
        [[ $1 == "$2" || $1 != */* || ($2 == */* && " ${may_include[$1]:-} " == *" ${2#*/} "*) ]]
    fi
}

status=0
while IFS='"' read -r place header _; do
    file=${place%%:*}
    if ! is_allowed "${file%/*}" "${header%/*}"; then
        echo "${place%%:#*}: $header is not below ${file%/*}/; see docs/architecture.md#layers"
        status=1
    fi
done < <(grep -rn '^#include "' -- *)
if grep -rnE 'ZIPC_SINCE|ZIPC_ONLY_IN|UCT_VERNO' --exclude-dir=uct -- *; then
    echo "only uct/ may test a UCX version"
    status=1
fi
exit "$status"
