# The first process of a test host. Whatever a host may change is mounted over,
# so this machine's accounts, crontabs and services are left alone.
# shellcheck shell=bash disable=SC2154 # Host.PowerOn sets the variables.

hostname "$name"
ip link set lo up
umount -a -l -c -t fuse.rclone 2>/dev/null || true # copies of other tests' mounts, which may vanish meanwhile
mkdir -p "$disk"/{etc,root,tmp,var/tmp,var/lib/systemd,var/spool/cron/crontabs} "$homes"
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/disk /run/sshd
mount --bind "$homes" /home
mount --bind "$disk" /run/disk
cd /run/disk

if [[ ! -e etc/passwd ]]; then
  chmod 1777 tmp var/tmp
  grep -E '^(root|sshd|nobody):' /etc/passwd >etc/passwd
  grep -E '^(root|tty|crontab|nogroup):' /etc/group >etc/group
  echo "docker:x:4000:${logins%% *}" >>etc/group
  id=2000
  for login in $logins; do
    id=$((id + 1))
    echo "$login:x:$id:$id::/home/$login:$shell" >>etc/passwd
    echo "$login:x:$id:" >>etc/group
    install -d -m 700 -o $id -g $id "/home/$login"
  done
  sed 's/:.*/:*:19000::::::/' etc/passwd >etc/shadow
  printf '%s required pam_permit.so\n' auth account session >etc/pam-cron
  printf '%s' "$key" >etc/authorized_keys
  cat >etc/sshd_config <<END
HostKey /run/disk/host_key
AuthorizedKeysFile /run/disk/etc/authorized_keys
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
MaxStartups 200
Subsystem sftp internal-sftp
SetEnv PATH=/run/disk/bin:/usr/local/bin:/usr/bin:/bin
END
fi
for path in etc/passwd etc/group etc/shadow root tmp var/tmp var/lib/systemd var/spool/cron; do
  if [[ -e /$path ]]; then mount --bind $path /$path; fi
done
exec 3>&1 4>&2 >>boot.log 2>&1

await() {
  for _ in {1..3000}; do
    if "$@"; then return; fi
    sleep 0.02
  done
  tail boot.log >&4
  exit 1
}

"$(command -v sshd)" -D -e -f /run/disk/etc/sshd_config </dev/null 3>&- 4>&- &
await test -e /run/sshd.pid

if $cron; then
  chgrp crontab /var/spool/cron/crontabs
  chmod 1730 /var/spool/cron/crontabs
  mount -t tmpfs -o mode=755 tmpfs /etc/cron.d
  mount --bind /dev/null /etc/crontab
  mount --bind etc/pam-cron /etc/pam.d/cron
  cron -f </dev/null 3>&- 4>&- &
  await test -e /run/crond.pid
fi

if $docker; then
  mount -t tmpfs tmpfs /opt # containerd makes a folder there
  mount -t tmpfs -o X-mount.mkdir tmpfs /etc/docker # and dockerd a key there
  echo '{"data-root": "/run/disk/docker"}' >etc/docker.json
  PATH=/run/disk/bin:$PATH dockerd --config-file etc/docker.json --bridge none --iptables=false --ip-forward=false \
    --oom-score-adjust 0 --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "/$cgroup" </dev/null 3>&- 4>&- &
  await test -S /run/docker.sock
  await docker version
fi
exec >&3
