# shellcheck shell=sh
# Sets what `zipc env` prints, so that UCX programs in this conda environment load zipc.
# ZIPC_CONDA_UNDO keeps the commands with which deactivate.sh restores the earlier values.

# Prints, for each variable named, the command that gives it its present state again.
zipc_undo_commands() {
    for zipc_name; do
        if printenv "$zipc_name" >/dev/null; then
            printf "export %s='%s'\n" "$zipc_name" "$(printenv "$zipc_name" | sed "s/'/'\\\\''/g")"
        else
            echo "unset $zipc_name"
        fi
    done
}

# Conda runs this script again when it leaves an environment that was stacked on this one.
if [ "${ZIPC_CONDA_PREFIX-}" != "$CONDA_PREFIX" ] && zipc_exports=$("$CONDA_PREFIX/bin/zipc" env); then
    # shellcheck disable=SC2046  # Each name is a word.
    ZIPC_CONDA_UNDO=$(zipc_undo_commands ZIPC_CONDA_UNDO ZIPC_CONDA_PREFIX \
        $(printf '%s\n' "$zipc_exports" | sed -n 's/^export \([A-Za-z0-9_]*\)=.*/\1/p'))
    export ZIPC_CONDA_UNDO ZIPC_CONDA_PREFIX="$CONDA_PREFIX"
    eval "$zipc_exports"
fi
unset zipc_exports
unset -f zipc_undo_commands
