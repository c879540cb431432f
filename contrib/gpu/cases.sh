# shellcheck shell=bash
# Runs one case of the GPU bundle under a watchdog, and records its verdict at once.
# The caller sets: results, log, scratch, only, limit and part_deadline.
# shellcheck disable=SC2154

declare -A verdicts=([PASS]=0 [FAIL]=0 [HANG]=0 [SKIP]=0 [UNRUN]=0)
case_pid=
export TEST_PROGRESS_FILE=$scratch/progress

# Copies standard input to the terminal and the results.
record() {
    tee -a "$results"
}

# verdict VERDICT NAME [REASON]
verdict() {
    ((++verdicts[$1]))
    printf '%-5s %s\n' "$1" "$2${3:+: $3}" | record
}

is_selected() {
    [[ ${1,,} =~ ${only,,} ]]
}

# It does not wait, for a process that is stuck in the driver may outlive the signal.
kill_case() {
    [[ -z $case_pid ]] || kill -KILL -- "-$case_pid" 2>/dev/null
    case_pid=
}

# watch SECONDS COMMAND...: gives the command's status, or 124 once it has reported no progress for
# that long or the part's time is over. Its output goes to the log, and to $scratch/output.
watch() {
    local deadline=$((SECONDS + $1)) status=124
    : >"$TEST_PROGRESS_FILE"
    setsid "${@:2}" >"$scratch/output" 2>>"$log" </dev/null &
    case_pid=$!
    while ((SECONDS < deadline && SECONDS < part_deadline)); do
        if ! kill -0 "$case_pid" 2>/dev/null; then
            wait "$case_pid"
            status=$?
            break
        fi
        if [[ -s $TEST_PROGRESS_FILE ]]; then
            : >"$TEST_PROGRESS_FILE"
            deadline=$((SECONDS + $1))
        fi
        sleep 0.02
    done
    disown -a
    kill_case
    cat "$scratch/output" >>"$log"
    return "$status"
}

# run_case NAME COMMAND...: succeeds if the case was selected and has passed.
run_case() {
    local name=$1 status reason
    is_selected "$name" || return 1
    if ((SECONDS >= part_deadline)); then
        verdict UNRUN "$name" "this part's time is over; run it with --only"
        return 1
    fi
    echo "=== $name" >>"$log"
    watch "$limit" "${@:2}" 2>>"$log"
    status=$?
    if ((status == 124 && SECONDS >= part_deadline)); then
        verdict UNRUN "$name" "this part's time ran out; run it with --only"
    elif ((status == 124)); then
        verdict HANG "$name" "no progress for $limit s"
    elif ((status != 0)); then
        verdict FAIL "$name" "status $status; see $log"
    elif reason=$(grep -m1 -B1 '^\[  SKIPPED \]' "$scratch/output"); then
        verdict SKIP "$name" "${reason%%$'\n'*}"
    else
        verdict PASS "$name"
        return 0
    fi
    return 1
}
