#!/usr/bin/env bash
# Runs a command, as root, where a container engine can work and leaves nothing behind: with a network
# of only loopback, its own /run and processes, and the cgroups below the caller's.
set -euo pipefail
if (($$ != 1)); then
  exec unshare --net --mount --cgroup --pid --fork --kill-child --mount-proc "$0" "$@"
fi
ip link set lo up
mount -t tmpfs tmpfs /run
# crun refuses a mix of both versions of cgroups, so version 2 goes if there is any of version 1.
mapfile -t hierarchies < <(findmnt -rn -t cgroup -o TARGET,FS-OPTIONS)
umount -R /sys/fs/cgroup
if ((${#hierarchies[@]} == 0)); then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
else
  mount -t tmpfs tmpfs /sys/fs/cgroup
fi
for hierarchy in "${hierarchies[@]}"; do
  mount --mkdir -t cgroup -o "${hierarchy#* }" cgroup "${hierarchy% *}"
done
# This shell stays, as the first process, to reap what the engine leaves.
"$@"
