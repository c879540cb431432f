#!/usr/bin/env bash
# Fails if a file includes a folder that is not below its own, or tests a UCX version outside uct/.
# Usage: contrib/layers.sh [SOURCE_DIRECTORY]
set -euo pipefail
cd "${1:-$(dirname "$0")/../src}"

declare -A height=([base]=0 [copy]=1 [peer]=2 [window]=3 [rcache]=4 [uct]=5 [host]=6 [cuda]=6
    [plugin]=7 [tools]=8)
status=0
while IFS='"' read -r place header _; do
    from=${place%%/*} to=${header%%/*}
    if [[ $from != "$to" ]] && ((${height[$to]:-99} >= ${height[$from]:--1})); then
        echo "${place%%:#*}: $header is not below $from/; see docs/architecture.md#layers"
        status=1
    fi
done < <(grep -rn '^#include "' -- *)
if grep -rnE 'ZIPC_SINCE|ZIPC_ONLY_IN|UCT_VERNO' --exclude-dir=uct -- *; then
    echo "only uct/ may test a UCX version"
    status=1
fi
exit "$status"
