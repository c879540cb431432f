# shellcheck shell=bash
# Shared by the scripts that set up, build and test from a checkout.

source_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# A script's opening comment is its help.
if [[ ${1:-} == -h || ${1:-} == --help ]]; then
    sed -n '1d; /^# shellcheck/q; /^#/!q; s/^# \?//p' "$0"
    exit
fi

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

# unpack_packages PACKAGE...: downloads Debian packages to the working directory, and extracts their
# files into debian/ there without installing them.
unpack_packages() {
    local package
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@"
    for package in *.deb; do
        dpkg-deb --extract "$package" debian
    done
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

# make_variable BUILD NAME
make_variable() {
    make -s --no-print-directory -C "$1" -f Makefile --eval "show: ; @echo \$($2)" show | tail -n 1
}

# as_one_unit FOLDER: prints a source file that includes all of the folder's.
as_one_unit() {
    local file
    while read -r file; do
        echo "#include \"$file\""
    done < <(find "$source_dir/$1" -maxdepth "$([[ $1 == src/* ]] && echo 2 || echo 1)" -name '*.cc' | sort)
}

# compile_by_folder BUILD: from now on, that build compiles whole folders as one unit each, and the
# tests and the command with no optimisation. That takes a quarter of the time.
compile_by_folder() {
    local entry target suffix folders folder unit objects
    {
        for entry in 'libzipc_core_la lo src/host src/cuda src/window src/uct' 'zipc o src/tools' \
            'unit_tests o test/unit' 'transport_tests o test/transport' 'fault_tests o test/faults' \
            'tool_tests o test/tools' 'client_tests o test/clients' 'cuda_tests_test o test/cuda' \
            'differential_tests o test/differential' 'libstand_in_la lo test/stand_in' \
            'heap_tests o test/heap' 'zipc_soak o test/soak'; do
            read -r target suffix folders <<<"$entry"
            objects=$(make_variable "$1" "${target}_OBJECTS")
            for folder in $folders; do
                [[ $objects == *$folder/* ]] || continue
                unit=all_${folder//\//_}
                as_one_unit "$folder" | cmp -s - "$1/$unit.cc" || as_one_unit "$folder" >"$1/$unit.cc"
                objects=$(xargs -n 1 <<<"$objects" | sed "\,^$folder/,d" | xargs echo "$unit.$suffix")
            done
            echo "override ${target}_OBJECTS = $objects"
        done
        cat <<'END'
include Makefile
-include $(wildcard .deps/all_*.Po .deps/all_*.Plo)
TEST_OPTIMISATION ?= -O0
all_test_%.o: CXXFLAGS += $(TEST_OPTIMISATION)
all_test_%.lo: CXXFLAGS += $(TEST_OPTIMISATION)
all_src_tools.o: CXXFLAGS += -O0 $(zipc_CPPFLAGS)
END
    } >"$1/GNUmakefile"
}

# install_ucx PREFIX RELEASE: takes it from conda-forge, unless it is there already.
install_ucx() {
    [[ ! -d $1/include/uct ]] || return 0
    # Some bring a CUDA runtime along, which would win over the fake's.
    micromamba create -qy -p "$1" -c conda-forge "ucx=$2" >/dev/null && rm -f "$1"/lib/libcudart.so*
}

# print_failed_tests BUILD...: what each failed test printed, and the end of a log with no verdict.
print_failed_tests() {
    local build log
    for build in "$@"; do
        for log in "$build"/*-tests.log; do
            [[ -f $log ]] || continue
            awk -v name="$log" '
                /^\[ RUN /                        { text = ""; lines = 0; running = 1 }
                lines++ < 40                      { text = text $0 "\n" }
                /^\[ +(OK|SKIPPED) +\] .* ms\)$/  { text = ""; lines = 0; running = 0 }
                /^\[  FAILED  \] .* ms\)$/        { printf "In %s:\n%s", name, text; running = 0; told = 1 }
                /^FAIL / && (running || !told)    { printf "In %s:\n%s", name, text }' "$log"
        done
    done
}

# Sums the GoogleTest logs of the build directories. A program that left no verdict is a failure.
print_test_summary() {
    local build program log passed=0 failed=0 skipped=0 failures
    for build in "$@"; do
        for program in $(cat "$build/programs" 2>/dev/null || echo unbuilt); do
            program=${program%.test}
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
