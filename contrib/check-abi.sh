#!/usr/bin/env bash
# Compares zipc's copy of UCX's private layouts, in src/uct/abi.h, with a UCX source tree. It reads
# only the tree's headers, so the tree need not be configured or built, and it is left unchanged.
# With UCX_PREFIX, it also shows whether a module built with those headers would fit the tree.
# Usage: contrib/check-abi.sh UCX_SOURCE_TREE [UCX_PREFIX]
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/common.sh"

refuse() {
    echo "check-abi.sh: $1" >&2
    exit 2
}

tree=${1:-}
prefix=${2:-}
[[ -f $tree/src/uct/base/uct_iface.h && -f $tree/configure.ac ]] ||
    refuse "'$tree' is not a UCX source tree; name the directory that holds UCX's configure.ac"
[[ -z $prefix || -f $prefix/include/uct/api/version.h ]] ||
    refuse "there are no UCX headers under '$prefix/include'; name the prefix of an installed UCX"

minor=$(sed -n 's/^define(\[ucx_ver_minor\], *\([0-9]*\)).*/\1/p' "$tree/configure.ac")
[[ -n $minor ]] || refuse "$tree/configure.ac names no release; use UCX 1.13 or later"
newest=$(grep -om1 'Marker{Release{[0-9]*' "$source_dir/src/uct/releases.h" | tr -dc 0-9)
expected=$((minor < newest ? minor : newest))

releases_elements=$(grep -cm1 uct_md_mem_elem_release "$tree/src/uct/api/v2/uct_v2.h" || true)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# In place of the two headers that UCX's configure writes.
mkdir -p "$work/uct/api"
sed -e "s/@MINOR_VERSION@/$expected/" -e 's/@MAJOR_VERSION@/1/' -e 's/@[A-Z_]*@/0/g' \
    "$tree/src/uct/api/version.h.in" >"$work/uct/api/version.h"
cat >"$work/config.h" <<'END'
#define ENABLE_DEBUG_DATA 0
#define ENABLE_MT 1
#define HAVE_CPU_SET_T 1
#define HAVE_DECL_CPU_ISSET 1
#define HAVE_DECL_CPU_ZERO 1
#define UCS_MAX_LOG_LEVEL UCS_LOG_LEVEL_DEBUG
#define restrict __restrict
END

# facts NAME OPTION...
facts() {
    "${CXX:-g++}" -std=c++17 -w -fpermissive -DTREE_MINOR="$expected" \
        -DTREE_RELEASES_ELEMENTS="$releases_elements" "${@:2}" \
        "$source_dir/contrib/abi/layouts.cc" -o "$work/$1.program" && "$work/$1.program" >"$work/$1"
}

tree_headers=(-I"$work" -I"$tree/src")
our_headers=("${tree_headers[@]}")
[[ -z $prefix ]] || our_headers=(-I"$prefix/include")
if ! facts zipc -I"$source_dir/src" "${our_headers[@]}" ||
    ! facts ucx -DOF_UCX_TREE -include "$work/config.h" "${tree_headers[@]}"; then
    echo "UCX 1.$minor lacks something that zipc expects of 1.$expected; the errors above name it."
    exit 1
fi
if ! diff -U0 --label zipc --label "UCX 1.$minor" "$work"/{zipc,ucx} >"$work/differences"; then
    grep -v '^@@' "$work/differences"
    echo "UCX 1.$minor differs from zipc's layouts for 1.$expected; see docs/ucx-releases.md."
    exit 1
fi
echo "UCX 1.$minor agrees with zipc's layouts for 1.$expected in all $(wc -l <"$work/ucx") facts."
