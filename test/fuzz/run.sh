#!/usr/bin/env bash
# Builds the fuzzer in BUILD/fuzz and runs its targets from a fixed seed. It needs Debian's clang and
# libclang-rt-dev. An input that fails is saved there; to replay it, give its file as an option.
#
# usage: test/fuzz/run.sh BUILD RUNS [TARGET [LIBFUZZER_OPTION...]]
set -euo pipefail

if (($# < 2)) || [[ ! -f $1/config.h ]]; then
    echo "usage: $0 CONFIGURED_BUILD_DIRECTORY RUNS [TARGET [LIBFUZZER_OPTION...]]" >&2
    exit 2
fi
source_dir=$(cd "$(dirname "$0")/../.." && pwd)
build=$(cd "$1" && pwd)
runs=$2
work=$build/fuzz
fuzzer=$work/fuzzer

read -ra ucx_compile < <(sed -n 's/^UCX_CPPFLAGS =//p' "$build/Makefile")
read -ra ucx_link < <(sed -n 's/^UCX_LDFLAGS =//p' "$build/Makefile")
sanitize=('-fsanitize=fuzzer,address,undefined' -fno-sanitize-recover=all)

# is_stale FILE SOURCE...
is_stale() {
    [[ ! -f $1 || -n $(find "${@:2}" "$build/config.h" -type f -newer "$1") ]]
}

# compile NAME [OPTION...]: compiles the files that standard input names, as one unit.
compile() {
    { echo '#undef ZIPC_HAVE_CUDA' && sed 's/.*/#include "&"/'; } >"$work/$1.cc"
    clang++ -std=c++17 -Wall -Wextra -Werror -gline-tables-only -Isrc -Itest "${ucx_compile[@]}" \
        -include "$build/config.h" "${@:2}" -c "$work/$1.cc" -o "$work/$1.o"
}

# Only zipc is instrumented. It is linked first, so its copy of an inline function is the one kept.
build_fuzzer() (
    cd "$source_dir"
    mkdir -p "$work"
    if is_stale "$work/zipc.o" src; then
        printf '%s\n' "$PWD"/src/{base,copy,peer,window,rcache,uct,host,host/*,plugin}/*.cc |
            compile zipc "${sanitize[@]}" -fsanitize-address-outline-instrumentation \
                -fsanitize{,-coverage}-ignorelist=test/fuzz/ignore.txt
    fi
    if is_stale "$work/targets.o" src test/{fuzz,support}; then
        printf '%s\n' "$PWD"/test/{support/{logs,observe,ranks,status,uct_session},fuzz/*}.cc |
            compile targets
    fi
    if is_stale "$fuzzer" "$work"/*.o; then
        clang++ "${sanitize[@]}" "$work"/{zipc,targets}.o "${ucx_link[@]}" -luct -lucs -lucm -latomic \
            -o "$fuzzer"
    fi
)
build_fuzzer

# For the sockets, whose paths must be short. UCX's handlers would take the sanitizers' signals.
TMPDIR=$(mktemp -d)
trap 'rm -rf "$TMPDIR"' EXIT
export TMPDIR UCX_HANDLE_ERRORS=none

# Not in the loop's own line, where the shell would ignore a fuzzer that fails to start.
targets=${3:-$("$fuzzer")}
status=0
for target in $targets; do
    # Leaks are looked for at exit. After each input, the service thread's work would look like one.
    if "$fuzzer" "--$target" -seed=1 -runs="$runs" -max_len=256 -len_control=0 -detect_leaks=0 \
        -timeout=60 -entropic=0 -print_funcs=0 -artifact_prefix="$work/$target-" "${@:4}" >"$work/$target.log" 2>&1; then
        echo "fuzz $target: $(tail -n 1 "$work/$target.log")"
    else
        grep -v '^#[0-9]' "$work/$target.log"
        echo "fuzz $target: FAILED"
        status=1
    fi
done
exit "$status"
