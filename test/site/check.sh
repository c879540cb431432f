#!/usr/bin/env bash
# Checks the kit for sites: the modulefile in Environment Modules and in Lmod, conda's scripts in
# micromamba, Open MPI's parameter file, and the page on Slurm. zipc's counters must show the bytes in
# each case. It needs Debian and micromamba, and root for Slurm.
# ZIPC_COMMAND is installed, and Open MPI's prefix has mpi4py.
# Usage: test/site/check.sh ZIPC_COMMAND UCX_PREFIX OPENMPI_PREFIX
# shellcheck disable=SC2317  # Checks are called by name.
set -uo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/../../contrib/common.sh"

if (($# != 3)); then
    echo "usage: test/site/check.sh ZIPC_COMMAND UCX_PREFIX OPENMPI_PREFIX" >&2
    exit 2
fi
installed=$(realpath -e "$(command -v "$1" || echo "$1")") && ucx=$(realpath -e "$2") &&
    openmpi=$(realpath -e "$3") || exit 2
install_packages tcl lua5.3 lua-filesystem lua-json lua-posix lua-term iproute2 || exit

work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
unset "${!UCX_@}" "${!OMPI_@}" "${!CONDA_@}" "${!ZIPC_@}" LOADEDMODULES _LMFILES_ \
    LD_PRELOAD LD_LIBRARY_PATH ASAN_OPTIONS
export UCX_TLS=zipc,self UCX_NET_DEVICES=lo

# use_prefix NAME: the checks that follow have a copy of the installation under that name.
use_prefix() {
    prefix=$work/$1
    zipc=$prefix/bin/zipc
    check copy_installation
}

# The copy is also a conda environment, with the scripts where the recipe installs them.
copy_installation() {
    mkdir -p "$prefix/conda-meta"
    (cd "${installed%/*}/.." &&
        cp -a --parents bin/zipc lib/zipc lib/ucx/libuct_zipc.* share/zipc "$prefix")
    touch "$prefix/conda-meta/history"
    sed -n 's/^ *- \(install .*\)/\1/p' "$source_dir/contrib/conda/recipe.yaml" |
        (cd "$source_dir" && PREFIX=$prefix sh -e)
    mkdir -p modulefiles/zipc
    ln -sf "$prefix/share/zipc/modulefiles/zipc" modulefiles/zipc/0.1.0
}

environment_modules() {
    tclsh debian/usr/lib/modulecmd.tcl bash "$@"
}

lmod() {
    LMOD_IGNORE_CACHE=1 debian/usr/share/lmod/lmod/libexec/lmod bash "$@"
}

conda_shell() {
    MAMBA_ROOT_PREFIX=$work/mamba micromamba shell "$@" --shell bash
}

# apply COMMAND...: runs the shell code that it prints.
apply() {
    local code
    code=$("$@")
    eval "$code"
}

# settings [LAUNCHER...]: the variables that a program gets, without the tools' own records.
settings() {
    "$@" env | grep -E '^(LD_|UCX_|ASAN_|ZIPC_)' | sort
}

# reports_show COUNTER BYTES PROCESSES: so many reports have at least that count. It removes them.
reports_show() {
    grep -ho "\"$1\": [0-9]*" report-*.json |
        awk -v least="$2" -v wanted="$3" '{ print; found += $2 >= least } END { exit found != wanted }'
    rm report-*.json
}

# round_trip ON OFF: ON sets what `zipc run` does, and OFF restores what was there before.
round_trip() {
    local before wanted
    before=$(settings)
    wanted=$(settings "$zipc" run | grep -v '^ZIPC_')
    "$1"
    diff <(echo "$wanted") <(settings | grep -v '^ZIPC_')
    [[ $(command -v zipc) == "$zipc" ]]
    UCX_ZIPC_REPORT=report-%p.json timeout 20 \
        "$ucx/bin/ucx_perftest" -l -t ucp_get -s 100000 -n 10 -w 0
    reports_show mapped_bytes 1000000 1
    "$2"
    diff <(echo "$before") <(settings)
    [[ $PATH != *"$prefix"* ]]
}

round_trips() {
    round_trip "$@"
    export LD_PRELOAD=libm.so.6 LD_LIBRARY_PATH=$work/none UCX_PLUGIN_PATH="$work/the user's own" \
        UCX_ALLOC_PRIO=md:zipc,heap ASAN_OPTIONS=detect_leaks=0
    round_trip "$@"
}

# modulefile SYSTEM DIRECTORY
modulefile() {
    local system=$1
    export MODULEPATH=$2
    load() { apply "$system" load zipc; }
    unload() { apply "$system" unload zipc; }
    round_trips load unload
}

conda_scripts_alone() {
    export CONDA_PREFIX=$prefix
    # shellcheck source=contrib/site/conda/activate.sh
    activate() { PATH=$prefix/bin:$PATH && source "$prefix/etc/conda/activate.d/zipc.sh"; }
    # shellcheck source=contrib/site/conda/deactivate.sh
    deactivate() { source "$prefix/etc/conda/deactivate.d/zipc.sh" && PATH=${PATH#*:}; }
    round_trips activate deactivate
}

conda_scripts() {
    activate() { apply conda_shell activate "$prefix"; }
    deactivate() { apply conda_shell deactivate; }
    round_trips activate deactivate
}

conda_scripts_under_a_stacked_environment() {
    mkdir -p other/conda-meta
    activate() {
        apply conda_shell activate "$prefix"
        apply conda_shell activate --stack "$work/other"
        apply conda_shell deactivate
    }
    deactivate() { apply conda_shell deactivate; }
    round_trip activate deactivate
}

parameters_are_the_launchers() {
    diff <("$zipc" env --mpi openmpi | sed -n "s/^export OMPI_MCA_\(.*\)='\(.*\)'$/\1 = \2/p" | sort) \
        <(grep '^[^#]' "$prefix/share/zipc/openmpi-mca-params.conf" | sort)
}

# ring_of_two [LAUNCHER...]: the launcher starts each rank.
ring_of_two() {
    UCX_ZIPC_REPORT=report-%p.json timeout 40 "$source_dir/contrib/loopback.sh" \
        "$openmpi/bin/mpiexec" --oversubscribe -n 2 "$@" \
        "$openmpi/bin/python" -B "$source_dir/contrib/examples/mpi4py_ring.py"
    reports_show mapped_bytes $((16 << 20)) 2
}

load_module_and_parameters() {
    export HOME=$work/home MODULEPATH=$work/modulefiles
    install -D "$prefix/share/zipc/openmpi-mca-params.conf" "$HOME/.openmpi/mca-params.conf"
    apply environment_modules load zipc
}

parameter_file() {
    load_module_and_parameters
    ring_of_two
}

launcher_in_each_rank() {
    ring_of_two "$zipc" run --mpi openmpi
}

# on_slurm COMMAND...: ./program runs the mpi4py example. Its ranks may outnumber the cores, so they yield.
on_slurm() {
    printf '#!/bin/bash\nexec %q -B %q\n' "$openmpi/bin/python" "$source_dir/contrib/examples/mpi4py_ring.py" >program
    chmod +x program
    PATH=$prefix/bin:$ucx/bin:$PATH OMPI_MCA_mpi_yield_when_idle=1 \
        "$source_dir/test/site/with_slurm.sh" timeout 120 "$@"
}

slurm_batch_script_of_the_manual() {
    awk '/^```/ { if (inside++) exit; next } inside' "$source_dir/docs/sites/slurm.md" >job.sh
    unset UCX_TLS
    on_slurm sbatch --wait --output=job.log job.sh
    grep 'all 16 ranks are right' job.log
    (($(grep -c "\"mapped_bytes\": $((16 << 20))$" job.log) == 16))
}

slurm_without_a_launcher() {
    load_module_and_parameters
    UCX_ZIPC_REPORT=report-%p.json on_slurm srun --mpi=pmix -N1 -n2 ./program
    reports_show mapped_bytes $((16 << 20)) 2
}

slurm_doctor() {
    on_slurm srun -N1 -n1 zipc doctor
}

# The task's shell uses exec, so the pid that it writes is that of ucx_perftest.
slurm_stat_of_a_running_task() {
    cat >watch.sh <<'END'
srun -N1 -n1 -w n2 zipc run sh -c 'echo $$ >pid && exec ucx_perftest -l -t ucp_get -s 1048576 -n 100000000' &
until srun --jobid="$SLURM_JOB_ID" --overlap -N1 -n1 -w n2 zipc stat "$(cat pid)" | grep -E '^in all +[0-9.]+ [MG]iB'; do
    sleep 1
done
END
    on_slurm salloc -N1 -n1 -w n2 sh watch.sh
}

# check FUNCTION [ARGUMENT...]: it stops at its first failing command, and then shows its output.
failures=0
check() {
    # Not in a condition, where the shell would ignore -e.
    (
        set -e +u
        "$@"
    ) >log 2>&1
    local status=$?
    if ((status == 0)); then
        echo "ok: $*"
    else
        echo "FAILED: $*"
        sed 's/^/    /' log
        rm -f report-*.json
        ((++failures))
    fi
}

# These two packages conflict, so they cannot both be installed.
check unpack_packages environment-modules lmod

use_prefix "a site's \"own\" zipc"
check modulefile environment_modules "$prefix/share/zipc/modulefiles"
check modulefile environment_modules "$work/modulefiles"
check parameters_are_the_launchers
check parameter_file
check launcher_in_each_rank
check conda_scripts_alone
if ((EUID == 0)); then
    check slurm_batch_script_of_the_manual
    check slurm_without_a_launcher
    check slurm_doctor
    check slurm_stat_of_a_running_task
else
    echo "skipped: Slurm, whose daemons need root"
fi

# Lmod 8.6 cannot take a double quote in an entry of a list, or a space in a modulefile's own path.
use_prefix "a site's zipc"
check modulefile lmod "$work/modulefiles"

# micromamba does not escape a single quote in the code that it prints.
use_prefix 'a "conda" environment'
check conda_scripts
check conda_scripts_under_a_stacked_environment

use_prefix plain
check modulefile lmod "$prefix/share/zipc/modulefiles"
((failures == 0))
