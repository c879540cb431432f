#!/usr/bin/env bash
# Runs an aarch64 test program through the staged launcher, in an emulated machine with no network
# device. It is the LOG_COMPILER of 'make check', which sets BUILD, STAGE and ZIPC.
# Usage: GUEST_ROOT=DIRECTORY GUEST_KERNEL=FILE .ci/qemu.sh PROGRAM [ARGUMENT...]
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root

# The build's files keep their paths, so that the variables which name them stay true.
cp -a "$GUEST_ROOT" "$root"
mkdir -p "$root"/{dev,proc,sys,tmp} "$root$BUILD"
chmod 1777 "$root/tmp"
cp -a "$STAGE" "$BUILD/.libs" "$1" "$root$BUILD"
{
    cat <<'END'
#!/bin/busybox sh
set -o pipefail
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /dev/shm
mount -t tmpfs shm /dev/shm
ip link set lo up
stty -onlcr
uname -srm
grep -m1 KernelPageSize /proc/self/smaps
END
    for name in "${!UCX_@}" "${!GTEST_@}" "${!TEST_@}" ZIPC STAGE BUILD MODULE STAND_IN_MODULE; do
        echo "export $name=${!name@Q}"
    done
    echo "cd ${BUILD@Q} && ${ZIPC@Q} run ${*@Q} 2>&1 </dev/null | cat"
    echo 'echo "guest status $?"; poweroff -f'
} >"$root/init"
chmod +x "$root/init"
(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0) >"$scratch/initrd"

timeout --foreground 3600 qemu-system-aarch64 -machine virt -cpu neoverse-n1 -smp 2 -m 6G -nodefaults \
    -nic none -display none -serial stdio -no-reboot -kernel "$GUEST_KERNEL" -initrd "$scratch/initrd" \
    -append 'quiet loglevel=1 panic=-1 cryptomgr.notests' </dev/null | tee "$scratch/console"
grep -qx 'guest status 0' "$scratch/console"
