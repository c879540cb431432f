# shellcheck shell=sh
# Gives each variable that activate.sh set the value that it had before, or unsets it.
eval "${ZIPC_CONDA_UNDO-}"
