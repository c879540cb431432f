#!/usr/bin/env bash
# Searches each model exhaustively, and checks that each of its mutants breaks the stated property.
# Usage: test/models/check.sh [MODEL...]
set -uo pipefail

# MUTANT:PROPERTY
declare -A mutants=(
    [messages]='HEADER_FIRST:in_order RELEASE_FIRST:nothing_overwritten
        NO_BULK_CHECK:nothing_overwritten EMPTY_BEFORE_GONE:nothing_left'
    [requests]='NO_LOCK:in_order NO_ROOM_CHECK:in_order CUT_READ_LAST:no_answer_missed
        POST_AFTER_CUT:true_answer'
    [service]='REQUESTED_STAYS:served_unticked NO_LAST_LOOK:served_unticked NO_TICK:all_land
        NEVER_REMOVED:connection_removed'
    [wake]='CLEAR_BEFORE_WAKING:no_lost_wakeup SAME_SLEEP_NUMBER:no_lost_wakeup
        NO_SECOND_LOOK:no_lost_wakeup DROP_UNSEEN:no_lost_wakeup'
    [parts]='WITHDRAW_BY_STORE:no_late_write TRUST_LIVENESS_LOCK:no_late_write IGNORE_DEATH:finishes
        END_BEFORE_FAILURE:all_copied'
    [lease]='NO_MEMBARRIER:open_when_used NO_KEY_CHECK:open_when_used
        NO_CLOSE_AFTER_VISIT:closed_at_last NO_RECHECK:closed_at_last'
)
(($#)) || set -- messages requests service wake parts lease

work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
cp "$(dirname "$0")"/*.pml "$work" && cd "$work" || exit
status=0

# search MODEL [SPIN_OPTION...]: leaves all output in `log`. Dead and idle processes end anywhere,
# so the models check their own end states. Partial order reduction is unsound with `provided`.
search() {
    {
        spin "${@:2}" -a "$1.pml" &&
            gcc -w -DSAFETY -DNOREDUCE -o pan pan.c &&
            ./pan -E -n -m200000 -w20
    } >log 2>&1
}

holds() {
    grep -q 'errors: 0$' log && ! grep -qiE 'not completed|too small|out of memory|error:' log
}

# An index out of range is reported with no parenthesis.
breaks() {
    grep -q '^pan:1: assertion violated (' log
}

fail() {
    echo "FAILED  $1"
    cat log
    status=1
}

for model; do
    if search "$model" && holds; then
        echo "ok      $model holds in $(awk '/states, stored/ { print $1 }' log) states"
    else
        fail "$model is not shown to hold"
    fi
    for entry in ${mutants[$model]:-}; do
        mutant=${entry%:*} property=${entry#*:}
        if search "$model" "-D$mutant" "-DONLY=$property" && breaks; then
            echo "ok      $model -D$mutant breaks $property"
        else
            fail "$model -D$mutant does not break $property"
        fi
    done
done
exit "$status"
