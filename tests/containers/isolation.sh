#!/bin/sh
# Runs a command as the init of fresh namespaces, with everything that a kubelet changes made
# private. Start it under `unshare --net --mount --pid --uts --ipc --cgroup`.
# Usage: isolation.sh SCRATCH_DIRECTORY COMMAND...
set -eu
scratch=$1
shift
[ $$ = 1 ] || { echo "isolation.sh must be the first process of its namespaces" >&2; exit 1; }

hostname localhost
for directory in /run /var/lib /var/log; do
    mount -t tmpfs tmpfs $directory
done

# Mounted afresh, each hierarchy has the caller's child cgroup as its root.
hierarchies=$(awk -F: '$2 != "" {print $2}' /proc/self/cgroup)
umount --recursive --lazy /sys/fs/cgroup
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in $hierarchies; do
    directory=/sys/fs/cgroup/${controllers#name=}
    mkdir "$directory"
    case $controllers in
        name=*) mount -t cgroup -o "none,$controllers" cgroup "$directory" ;;
        *) mount -t cgroup -o "$controllers" cgroup "$directory" ;;
    esac
done

# The kubelet writes these, and they have no namespace.
for sysctl in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    copy=$scratch/$(basename $sysctl)
    cat /proc/sys/$sysctl > "$copy"
    mount --bind "$copy" /proc/sys/$sysctl
done

# The node needs an address that is not loopback. This bridge leads nowhere.
ip link set lo up
ip link add node0 type bridge
ip address add 10.87.0.1/24 dev node0
ip link set node0 up

# Not exec: this shell reaps orphans, and every process in here ends with it.
"$@"
