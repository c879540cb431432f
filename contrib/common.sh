# shellcheck shell=bash
# Shared by the scripts that set up, build and test from a checkout.

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Installs those of the Debian packages that are missing. Only then does it need root.
install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu; assuming that these are installed: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${missing[*]}"
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

install_build_packages() {
    install_packages autoconf automake libtool make g++ python3 libgtest-dev libucx-dev ucx-utils \
        libcli11-dev nlohmann-json3-dev patchelf
}

# configure_build DIRECTORY [CONFIGURE_OPTION...]; it does nothing if the options are unchanged.
configure_build() {
    local build=$1
    shift
    [[ -x $source_dir/configure ]] || autoreconf -i "$source_dir"
    mkdir -p "$build"
    if [[ ! -f $build/Makefile || $(cat "$build/options" 2>/dev/null) != "$*" ]]; then
        (cd "$build" && "$source_dir/configure" --quiet "$@" && make -s clean >/dev/null)
        echo "$*" >"$build/options"
    fi
}

# Sums the GoogleTest logs of the build directories. A program that left no verdict is a failure.
print_test_summary() {
    local build program log passed=0 failed=0 skipped=0 failures
    for build in "$@"; do
        for program in unit-tests transport-tests fault-tests tool-tests client-tests cuda-tests; do
            if [[ $program == cuda-tests ]] && ! grep -qs ^cuda_tests_test_SOURCES "$build/Makefile"; then
                continue
            fi
            log=$build/$program.log
            if [[ ! -f $log ]]; then
                ((++failed))
                continue
            fi
            ((passed += $(grep -cE '^\[       OK \]' "$log"))) || true
            ((skipped += $(grep -cE '^\[  SKIPPED \] .* ms\)$' "$log"))) || true
            failures=$(grep -cE '^\[  FAILED  \] .* ms\)$' "$log") || true
            grep -q "^PASS $program" "$log" || ((failures > 0)) || failures=1
            ((failed += failures)) || true
        done
    done
    echo "$passed passed, $((failed + ${other_failures:-0})) failed, $skipped skipped"
}
