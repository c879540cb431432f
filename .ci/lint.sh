# shellcheck shell=bash
# The linters of .ci/run, which sets the variables.
# shellcheck disable=SC2154

install_linters() {
    install_packages clang-format clang-tidy shellcheck python3-venv git &&
        python3 -m venv "$work/python" &&
        "$work/python/bin/pip" install --quiet ruff==0.6.9 mypy==1.11.2
}

files() {
    git ls-files --cached --others --exclude-standard -- "$@"
}

lint_scripts() {
    files '*.sh' .ci/run | xargs shellcheck -x &&
        files '*.py' | xargs "$work/python/bin/ruff" check --no-cache &&
        files '*.py' | xargs "$work/python/bin/ruff" format --no-cache --check &&
        files '*.py' | xargs "$work/python/bin/mypy" --strict --cache-dir="$work/mypy"
}

check_format() {
    files '*.cc' '*.cu' '*.h' | xargs clang-format --dry-run --Werror
}

set_source_flags() {
    source_flags=(-std=c++17 -Isrc -Itest -include "$work/ucx122/config.h"
        -DZIPC_BIN_TO_LIB='"../lib"' -DTREE_MINOR=23 -DTREE_RELEASES_ELEMENTS=1
        -isystem "$ucx122/include" -isystem "$CLIENTS_DIR/openmpi/include"
        -isystem "$(make_variable "$work/ucx122" CUDA_PREFIX)/include")
}

# tidy CHECKS [COMPILER_OPTION...]: runs on the files that standard input names, changing the
# configured checks.
tidy() {
    set_source_flags
    xargs -P "$(nproc)" -I FILE clang-tidy --quiet --checks="$1" FILE -- "${source_flags[@]}" "${@:2}" \
        2> >(grep -v ' generated\.$' >&2)
}

# Most of clang-tidy's time goes on system headers, so each library folder is checked as one unit.
units() {
    local folder unit
    for folder in $(files '*.cc' | xargs dirname | sed -E 's,^(src/[^/]+)/.*,\1,' | sort -u); do
        if [[ $folder == test/bench || $folder == contrib/gpu ]]; then
            files "$folder/*.cc"
            continue
        fi
        unit=$work/tidy/$folder
        mkdir -p "$unit"
        [[ ! -f $folder/.clang-tidy ]] || cp "$folder/.clang-tidy" "$unit"
        as_one_unit "$folder" >"$unit/all.cc"
        echo "$unit/all.cc"
    done
}

# Each linter runs, whatever the others have found.
lint() {
    local status=0
    lint_scripts || status=1
    check_format || status=1
    contrib/layers.sh || status=1
    units | tidy '-clang-analyzer-*,-bugprone-suspicious-include' || status=1
    return "$status"
}

# It looks only at a main file, so each source is parsed alone, which also shows a missing include.
# It gets a third of its usual steps for each function. It leaves the tests to the sanitizers, for it
# would get lost in GoogleTest's macros.
analyse_paths() {
    files 'src/*.cc' | tidy '-bugprone-*,-misc-*,-modernize-*,-performance-*,-readability-*' \
        -Xclang -analyzer-config -Xclang max-nodes=75000
}
