#!/bin/bash
# rig.sh UID HOME [FOLDER...]: a real journald and `systemd --user`, as process 1 of fresh namespaces. rig.py starts it.
# Each FOLDER is overlaid, so that root can change it inside. For each user named on standard input another manager
# starts. It prints "ready" for each manager, and ends with everything inside when its standard input closes.
set -eu
uid=$1 home=$2
shift 2

wait_until() {
    for _ in {1..3000}; do "$@" &>/dev/null && return; sleep 0.01; done
    cat /run/rig.log >&2
    return 1
}

# Nothing that happens inside may reach the host's services, settings or logs.
mount -t tmpfs -o mode=755 rig /run
for folder; do
    layer=/run/overlays$folder
    mkdir -p "$layer"/{upper,work}
    mount -t overlay -o "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" rig "$folder"
done
for folder in /var/log /etc/systemd /var/lib/systemd; do mount -t tmpfs -o mode=755 rig $folder; done
mount -t tmpfs -o mode=755 rig /sys
mount --mkdir -t cgroup2 cgroup2 /sys/fs/cgroup
mount --bind -o ro /proc/sys /proc/sys
# The kernel lets bubblewrap mount a /proc only where one is mounted whole. No user can enter this one.
mkdir -m 700 /run/whole && mount --mkdir -t proc proc /run/whole/proc
mount --bind /dev/null /dev/kmsg

# What a system manager would have prepared.
mkdir -p /run/systemd/{system,journal,unit-root,mount-rootfs} /var/log/journal /sys/fs/cgroup/init.scope
echo 0 >/sys/fs/cgroup/init.scope/cgroup.procs
echo "operator$uid:*:$uid:$uid::$home:/bin/bash" | cat /etc/passwd - >/run/passwd
echo "operator$uid:x:$uid:" | cat /etc/group - >/run/group
tr -d - </proc/sys/kernel/random/uuid >/run/machine-id
for file in passwd group machine-id; do
    # useradd cannot replace a mount point.
    if [[ -d /run/overlays/etc ]]; then cp --remove-destination /run/$file /etc/; else mount --bind /run/$file /etc/$file; fi
done

# Only a persistent journal is split by user. With no network, journald cannot hear the host's audit log.
printf '%s\n' '[Journal]' Storage=persistent ReadKMsg=no Audit= ForwardToWall=no RateLimitBurst=0 >/etc/systemd/journald.conf
touch /run/systemd/journal/flushed
unshare --net /lib/systemd/systemd-journald </dev/null &>>/run/rig.log &
wait_until compgen -G '/var/log/journal/*/system.journal'

# What logind would do for a user who lingers.
start_manager() {
    IFS=: read -r _ _ uid gid _ home _ < <(getent passwd "$1")
    runtime=/run/user/$uid
    slice=/sys/fs/cgroup/user.slice/user-$uid.slice/user@$uid.service
    mkdir -p "$runtime" "$slice/init.scope"
    chown -R "$uid:$gid" "$runtime" "$slice"
    chmod 700 "$runtime"
    as_user=(setpriv --reuid "$uid" --regid "$gid" --clear-groups
        env -i PATH=/usr/local/bin:/usr/bin:/bin HOME="$home" LANG=C.UTF-8 XDG_RUNTIME_DIR="$runtime")
    (
        echo 0 >"$slice/init.scope/cgroup.procs"
        exec setsid "${as_user[@]}" /lib/systemd/systemd --user --log-target=journal
    ) </dev/null &>>/run/rig.log &
    wait_until test -S "$runtime/systemd/private"
    wait_until "${as_user[@]}" systemctl --user start default.target
    echo ready
}

start_manager "$uid"
while read -r user; do start_manager "$user"; done
