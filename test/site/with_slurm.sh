#!/usr/bin/env bash
# Runs a command beside a Slurm cluster of its own: the nodes n1 and n2, both on this host, which claim
# 8 cores each. It needs Debian and root. The cluster has only loopback, and ends with the command.
# Usage: test/site/with_slurm.sh COMMAND [ARGUMENT...]
set -euo pipefail
# shellcheck source=contrib/common.sh
source "$(dirname "$0")/../../contrib/common.sh"

# Installing Slurm would start its daemons on the host, so it is only unpacked.
unpack_slurm() (
    local daemon
    install_packages libdbus-1-3 libhwloc15 libjson-c5 liblua5.1-0 libnuma1 libpmix-dev libyaml-0-2 iproute2
    cd "$cluster"
    unpack_packages slurmctld slurmd slurm-client slurm-wlm-basic-plugins
    for daemon in slurmctld slurmd slurmstepd; do
        ln -s "$daemon-wlm" "debian/usr/sbin/$daemon"
    done
)

# Nobody else can reach this network namespace, so the cluster needs no authentication.
print_configuration() {
    cat <<END
ClusterName=test
SlurmctldHost=localhost
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$cluster/state
SlurmctldPidFile=$cluster/controller.pid
SlurmctldLogFile=$cluster/controller.log
SlurmdSpoolDir=$cluster/%n
TmpFS=$cluster/%n
SlurmdPidFile=$cluster/%n.pid
SlurmdLogFile=$cluster/%n.log
NodeName=n[1-2] Port=[17001-17002] CPUs=8
PartitionName=all Nodes=ALL Default=yes
END
}

start_cluster() {
    local node
    # Slurm has its own paths under /usr compiled in.
    mount -t overlay overlay -o "lowerdir=$cluster/debian/usr:/usr" /usr
    echo "127.0.0.1 localhost n1 n2" >"$cluster/hosts"
    mount --bind "$cluster/hosts" /etc/hosts
    hostname localhost
    # glibc resolves no IPv4 name for Slurm while 127.0.0.1 is the only address.
    ip address add 127.0.0.2/8 dev lo
    /usr/sbin/slurmctld
    for node in n1 n2; do
        unshare --uts sh -c "hostname $node && /usr/sbin/slurmd -N $node"
    done
}

# The script runs again as pid 1 of a new PID namespace, so the kernel ends the daemons when it exits.
if (($$ == 1)); then
    cluster=${SLURM_CONF%/*}
    start_cluster
    "$@" || {
        tail -n 10 "$cluster"/*.log
        exit 1
    }
else
    cluster=$(mktemp -d)
    trap 'rm -rf "$cluster"' EXIT
    unpack_slurm
    export SLURM_CONF=$cluster/slurm.conf
    print_configuration >"$SLURM_CONF"
    "$source_dir/contrib/loopback.sh" unshare --uts --pid --mount-proc --kill-child "$0" "$@"
fi
